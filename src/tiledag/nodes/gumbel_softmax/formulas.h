#pragma once

// The arithmetic of gumbel_softmax, as graphs that every back end emits. `dtype` is f32 or f64.
//
// A row's scores are ((x - max(x)) + noise) * scale, and its peak is the largest score. A row, or a
// part of one, is summed up by its peak, the sum of its weights, and the first place that has the
// peak. The scale is 1, unless tau is so large that a difference which overflows would still have a
// weight. Then it is a quarter, and is applied first.

#include <array>

#include <tiledag/dag/math/expr.h>

namespace tiledag::detail::gumbel {

/// -log(-log(u)), where u is what `uniform` makes of these bits. It is computed in f32 for every
/// dtype, since only f32 math has the same bits everywhere. Releases may not change it.
numerics::Expr noise_of(numerics::Expr bits, DType dtype);
/// Two numbers whose product is 1 / tau. Each is finite and above 0 for any positive f64. A tau
/// that no check could see, and that is not positive and finite, makes the second NaN.
std::array<numerics::Expr, 2> inverse_factors(numerics::Expr tau, DType dtype);

/// (bits) gives the noise.
FlatGraph noise_formula(DType dtype);
/// (tau) gives two factors whose product is 1 / (tau * scale), and the scale.
FlatGraph sharpness_formula(DType dtype);

/// What the weights are needed for. A winner needs only to know that nothing is NaN.
enum class Weights : uint8_t { exact, fast, only_for_winner };
/// (score, peak, factor, factor) gives exp((score - peak) * factor * factor).
FlatGraph weight_formula(DType dtype, Weights weights);
/// (sum of weights) gives its inverse, and the 1 and the 0 of a one-hot row. All three are NaN for
/// a row that has a NaN, or no score above -inf.
FlatGraph scales_formula(DType dtype);

}  // namespace tiledag::detail::gumbel
