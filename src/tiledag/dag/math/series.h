#pragma once

// The tools that the f32 functions share.

#include <cstdint>
#include <span>

#include <tiledag/dag/math/expr.h>

namespace tiledag::detail::numerics {

/// Whether a function meets the exact mode's error bound, or only the fast mode's.
enum class Precision : uint8_t {
  full,
  fast,
  estimated,  ///< as fast, on a machine that has NativeOps::estimates
};

/// These two stay in a lowered graph, and stand for the machine's own estimates.
inline Expr estimate_exp2(Expr x) { return emit(Op::exp2, {x}); }
inline Expr estimate_reciprocal(Expr x) { return emit(Op::pow, {x, -1}); }

/// From the lowest power up.
using Coefficients = std::span<const float>;

/// A constant as the sum of two f32. Unless it is given, the first is the nearest.
struct SplitConstant {
  constexpr SplitConstant(double value, float high)
      : high(high), low(static_cast<float>(value - high)) {}
  constexpr explicit SplitConstant(double value)
      : SplitConstant(value, static_cast<float>(value)) {}
  float high;
  float low;
};

/// Keeps NaN.
inline Expr clamped(Expr x, double low, double high) { return at_most(at_least(x, low), high); }

Expr polynomial(Expr t, Coefficients coefficients);
/// The same, times a power of two that goes into the coefficients and so costs nothing.
Expr scaled_polynomial(Expr t, Coefficients coefficients, float scale);
Expr ratio(Expr t, Coefficients numerator, Coefficients denominator, Precision precision);
/// x P(x^2) / Q(x^2), held within [-1, 1]. The ratio must have passed 1 at `end`.
Expr saturating_ratio(Expr x, double end, Coefficients numerator, Coefficients denominator,
                      Precision precision);
/// x + x^3 P(x^2), which keeps the sign of a zero.
Expr odd_series(Expr x, Coefficients coefficients);

/// A whole number below 2^22, in the two forms that range reduction needs.
struct WholeNumber {
  Expr value;
  /// A u32 whose low 22 bits are those of the value plus a bias.
  Expr biased;
};
/// The whole number nearest to x * factor.
WholeNumber nearest_whole(Expr x, double factor, int bias);

inline constexpr int kMantissaBits = format_of(DType::f32).mantissa_bits;
inline constexpr int kExponentBias = format_of(DType::f32).bias();

/// 2^n for a normal result, where `biased` holds n + kExponentBias.
Expr power_of_two(Expr biased);
/// x * 2^n, with overflow and gradual underflow, where `biased` holds n + 2 * kExponentBias.
Expr scale_by_power_of_two(Expr x, Expr biased);

/// `magnitude`, which is not negative, with the sign of `x`.
Expr with_sign_of(Expr x, Expr magnitude);

}  // namespace tiledag::detail::numerics
