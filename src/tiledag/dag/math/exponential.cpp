// exp, and the functions that are built on it.

#include <cmath>
#include <numbers>

#include <tiledag/dag/math/coefficients.h>
#include <tiledag/dag/math/functions.h>

namespace tiledag::detail::numerics {
namespace {

using std::numbers::log2e;

constexpr SplitConstant kSplitLn2(std::numbers::ln2);

/// x - n ln(2). The first step is exact.
Expr minus_ln2_times(Expr n, Expr x) { return fma(n, -kSplitLn2.low, fma(n, -kSplitLn2.high, x)); }

/// exp(x) * 2^shift, for |x| < 170.
Expr scaled_exp(Expr x, int shift) {
  const WholeNumber n = nearest_whole(x, log2e, 2 * kExponentBias + shift);
  const Expr t = minus_ln2_times(n.value, x);
  return scale_by_power_of_two(fma(expm1_over_argument(t), t, 1), n.biased);
}

/// exp(|x|) / 2, which is finite wherever sinh and cosh are.
Expr half_exp_of_abs(Expr x) { return scaled_exp(at_most(abs(x), 90), -1); }

// The ends of the clamp give the exponent fields of zero and infinity.
Expr fast_exp2(Expr x) {
  const Expr bounded = clamped(x, -kExponentBias, kExponentBias + 1);
  const Expr n = round(bounded, Round::FLOOR);
  const Expr t = bounded - n;
  const Expr scale = power_of_two(nearest_whole(n, 1, kExponentBias).biased);
  return fma(polynomial(t, kFastExp2), t, 1) * scale;
}

}  // namespace

Expr expm1_over_argument(Expr t) { return fma(polynomial(t, kExp), t, 1); }

// There is no rare path, since masked logits make -inf a common argument.
Expr exp(Expr x, Precision precision) {
  return precision == Precision::fast ? fast_exp2(x * log2e) : scaled_exp(clamped(x, -105, 89), 0);
}

Expr exp2(Expr x, Precision precision) {
  if (precision == Precision::fast) return fast_exp2(x);
  const Expr bounded = clamped(x, -151, 128);
  const WholeNumber n = nearest_whole(bounded, 1, 2 * kExponentBias);
  const Expr t = bounded - n.value;
  return scale_by_power_of_two(fma(polynomial(t, kExp2), t, 1), n.biased);
}

// 2^n (1 + head + tail) - 1. The terms that may cancel are exact, and are added first.
Expr expm1(Expr x) {
  const Expr bounded = at_least(x, -18);
  const WholeNumber n = nearest_whole(bounded, log2e, kExponentBias);
  const Expr head = fma(n.value, -kSplitLn2.high, bounded);
  const Expr correction = n.value * -kSplitLn2.low;
  const Expr t = head + correction;
  const Expr tail = fma(t * t, polynomial(t, kExpm1), correction);
  const Expr scale = power_of_two(n.biased);
  const Expr usual = fma(scale, tail, fma(scale, head, scale - 1));
  return select_rare(x > 88, exp(x, Precision::full), select(x == 0, x, usual));
}

// 1 / (1 + 2^n + 2^n expm1(t)), so that the divisor is rounded only once at its full size. Both
// sides of the ratio are scaled down, or the divisor would overflow before the result is 0.
Expr sigmoid(Expr x, Precision precision) {
  if (x.dtype() == DType::f64) {
    const Expr small = emit(Op::exp, {-abs(x)});
    return select(x < 0, small, 1) / (1 + small);
  }
  if (precision == Precision::fast) return 1 / (1 + fast_exp2(x * -log2e));

  constexpr int kShift = -32;
  const double one = std::ldexp(1.0, kShift);
  const Expr bounded = clamped(x, -105, 20);
  const WholeNumber n = nearest_whole(bounded, -log2e, kExponentBias + kShift);
  const Expr t = minus_ln2_times(n.value, -bounded);
  const Expr power = power_of_two(n.biased);
  const Expr head = power + one;
  const Expr lost = one - (head - power);
  return one / (head + fma(power * t, expm1_over_argument(t), lost));
}

Expr sinh(Expr x) {
  const Expr half = half_exp_of_abs(x);
  return select(abs(x) < 1, odd_series(x, kSinh), with_sign_of(x, half - 0.25 / half));
}

Expr cosh(Expr x) {
  const Expr half = half_exp_of_abs(x);
  return half + 0.25 / half;
}

Expr tanh(Expr x, Precision precision) {
  if (precision == Precision::fast) return saturating_ratio(x, 8, kFastTanh, kFastTanhDivisor);
  // 1 - 2 / (exp(2a) + 1) damps the error of exp, so a short polynomial and a plain reduction do.
  const Expr a = at_most(abs(x), 10);
  const WholeNumber n = nearest_whole(a, 2 * log2e, kExponentBias);
  const Expr t = fma(a, 2 * log2e, -n.value);
  const Expr divisor = fma(fma(polynomial(t, kExp2ForTanh), t, 1), power_of_two(n.biased), 1);
  return with_sign_of(x, select(a < 0.75, odd_series(a, kTanh), 1 - 2 / divisor));
}

}  // namespace tiledag::detail::numerics
