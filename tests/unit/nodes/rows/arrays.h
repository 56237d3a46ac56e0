#pragma once

// Tensors of any dtype and layout, made from doubles and read back as doubles.

#include <vector>

#include <tiledag/dag/numbers/element.h>

#include "support/cases/guarded_tensor.h"
#include "support/devices.h"
#include "support/sample.h"

namespace tiledag::test {

using Doubles = std::vector<double>;

inline constexpr DType kFloatDTypes[] = {DType::f32, DType::f16, DType::bf16, DType::f64};

detail::Elements elements_of(const Doubles& values, DType dtype, const Dims& shape);
Doubles doubles_of(const detail::Elements& elements);
inline Doubles doubles_of(const Tensor& tensor) { return doubles_of(download(tensor)); }
inline Doubles rounded_to(DType dtype, const Doubles& values) {
  return doubles_of(elements_of(values, dtype, {}));
}

/// Inside (-4, 4), and often equal. With `has_specials`, some are -inf and a few NaN.
Doubles random_values(Choices& choices, int64_t count, int64_t row_length, bool has_specials);
/// Between guards: often row-major, and else with its axes in any order, gaps or reversals.
GuardedTensor placed_anyhow(Choices& choices, const detail::Elements& elements, Device device);

}  // namespace tiledag::test
