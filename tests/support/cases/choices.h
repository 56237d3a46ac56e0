#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <random>

namespace tiledag::test {

/// The decisions that make a random case. The smaller a number, the simpler the case, so that a
/// source that shrinks its numbers shrinks the case.
class Choices {
 public:
  /// `below(n)` gives a number in [0, n).
  explicit Choices(std::function<int64_t(int64_t)> below) : below_(std::move(below)) {}
  static Choices seeded(uint64_t seed) {
    return Choices([engine = std::mt19937_64(seed)](int64_t n) mutable {
      return static_cast<int64_t>(engine() % n);
    });
  }

  int64_t below(int64_t n) { return below_(n); }
  int64_t between(int64_t least, int64_t most) { return least + below(most - least + 1); }
  bool one_in(int64_t n) { return below(n) == n - 1; }
  template <class T>
  T among(std::initializer_list<T> options) {
    return options.begin()[below(static_cast<int64_t>(options.size()))];
  }

 private:
  std::function<int64_t(int64_t)> below_;
};

}  // namespace tiledag::test
