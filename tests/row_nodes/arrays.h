#pragma once

// Tensors of any dtype and layout, made from doubles and read back as doubles.

#include <functional>
#include <random>
#include <vector>

#include <tiledag/dag/element.h>

#include "support/cases/guarded_tensor.h"
#include "support/devices.h"

namespace tiledag::test {

using Doubles = std::vector<double>;

inline constexpr DType kFloatDTypes[] = {DType::f32, DType::f16, DType::bf16, DType::f64};

detail::Elements elements_of(const Doubles& values, DType dtype, const Dims& shape);
Doubles doubles_of(const detail::Elements& elements);
inline Doubles doubles_of(const Tensor& tensor) { return doubles_of(download(tensor)); }
inline Doubles rounded_to(DType dtype, const Doubles& values) {
  return doubles_of(elements_of(values, dtype, {}));
}

/// Seeded by TILEDAG_TEST_SEED and the number of a case.
class Draws {
 public:
  explicit Draws(int case_number);

  int64_t below(int64_t end) { return static_cast<int64_t>(engine_() % end); }
  bool one_in(int64_t count) { return below(count) == 0; }
  int64_t among(const std::vector<int64_t>& choices) { return choices[below(std::ssize(choices))]; }
  /// Inside (-4, 4), and often equal. With `has_specials`, some are -inf and a few NaN.
  Doubles values(int64_t count, int64_t row_length, bool has_specials);
  /// Between guards: often row-major, and else with its axes in any order, gaps or reversals.
  GuardedTensor tensor(const detail::Elements& elements, Device device);

 private:
  std::mt19937_64 engine_;
};

/// `usual`, unless TILEDAG_TEST_CASES says otherwise.
int case_count(int usual);

}  // namespace tiledag::test
