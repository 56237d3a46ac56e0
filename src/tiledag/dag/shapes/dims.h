#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <string>
#include <type_traits>

namespace tiledag {

inline constexpr int kMaxRank = 16;

/// A shape, strides or axes: up to kMaxRank integers, held without allocating.
class Dims {
 public:
  using value_type = int64_t;
  using iterator = int64_t*;
  using const_iterator = const int64_t*;

  /// Lets braces hold any mix of integer types, such as size_t and int.
  struct Item {
    template <class Integer>
      requires(std::is_convertible_v<Integer, int64_t> && !std::is_floating_point_v<Integer>)
    constexpr Item(Integer integer) : value(static_cast<int64_t>(integer)) {}
    explicit constexpr operator int64_t() const { return value; }
    int64_t value;
  };

  Dims() = default;
  Dims(std::initializer_list<Item> values) { append(values); }
  template <class Range>
    requires std::is_integral_v<std::remove_cvref_t<decltype(*std::data(std::declval<Range&>()))>>
  Dims(const Range& values) {
    append(values);
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* data() { return values_; }
  const int64_t* data() const { return values_; }
  iterator begin() { return values_; }
  iterator end() { return values_ + size_; }
  const_iterator begin() const { return values_; }
  const_iterator end() const { return values_ + size_; }
  int64_t& operator[](size_t axis) { return values_[axis]; }
  int64_t operator[](size_t axis) const { return values_[axis]; }
  int64_t back() const { return values_[size_ - 1]; }

  void push_back(int64_t value) {
    if (size_ == kMaxRank) fail_rank(size_ + 1);
    values_[size_++] = value;
  }

  friend bool operator==(const Dims& a, const Dims& b) {
    if (a.size_ != b.size_) return false;
    for (size_t axis = 0; axis < a.size_; ++axis) {
      if (a[axis] != b[axis]) return false;
    }
    return true;
  }

 private:
  template <class Range>
  void append(const Range& values) {
    if (std::size(values) > kMaxRank) fail_rank(std::size(values));
    for (const auto value : values) values_[size_++] = static_cast<int64_t>(value);
  }
  [[noreturn]] static void fail_rank(size_t rank);

  size_t size_ = 0;
  int64_t values_[kMaxRank] = {};
};

/// Such as "[4,3]".
std::string to_string(const Dims& dims);

}  // namespace tiledag
