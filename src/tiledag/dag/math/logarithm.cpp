// log, and the functions that are built on it.

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include <tiledag/dag/math/coefficients.h>
#include <tiledag/dag/math/functions.h>

namespace tiledag::detail::numerics {
namespace {

using std::numbers::ln2;

constexpr float kLeastNormal = std::numeric_limits<float>::min();
/// Above this, sqrt(x^2 + 1) and sqrt(x^2 - 1) are x, and soon the square overflows.
constexpr float kHugeArgument = 0x1p60f;

constexpr int32_t f32_bits(double x) { return std::bit_cast<int32_t>(static_cast<float>(x)); }

/// Whether x is outside [kLeastNormal, end), or NaN. The offset makes one signed comparison do.
Expr is_not_normal_below(Expr x, float end) {
  const uint32_t offset = 0x8000'0000U - f32_bits(kLeastNormal);
  return as_signed(x) + offset >= f32_bits(end) + offset;
}

BinaryParts parts_from_bits(Expr bits) {
  constexpr int32_t kLeast = f32_bits(std::numbers::sqrt2 / 2);
  const Expr offset = bits - kLeast;
  const Expr mantissa = (offset & format_of(DType::f32).mantissa_mask()) + kLeast;
  return {cast(offset >> kMantissaBits, DType::f32), bitcast(mantissa, DType::f32) - 1};
}

Coefficients log_coefficients(Precision precision) {
  return precision == Precision::full ? Coefficients(kLog) : Coefficients(kFastLog);
}

Expr natural_log(const BinaryParts& parts, Precision precision) {
  const Expr f = parts.fraction;
  return fma(parts.exponent, ln2, fma(f * f, polynomial(f, log_coefficients(precision)), f));
}

/// factor * log(1 + f) + small, with only one rounding at the result's size.
Expr scaled_log1p(Expr f, SplitConstant factor, Expr small, Precision precision) {
  const Expr slope = fma(f * factor.high, polynomial(f, log_coefficients(precision)), factor.low);
  return fma(f, factor.high, fma(f, slope, small));
}

/// Extends a logarithm of positive numbers to all.
template <class Formula>
Expr over_whole_domain(Expr x, Formula formula) {
  const Expr edge = select(x == 0, -INFINITY, select(x < 0, NAN, x));
  const Expr unusual = select((x > 0) & (x < INFINITY), formula(binary_parts(x)), edge);
  return select_rare(is_not_normal_below(x, INFINITY), unusual,
                     formula(parts_from_bits(as_signed(x))));
}

/// log(larger + smaller), where `root` is one of them, and its square is short by `residual`.
Expr log_of_sum_with_root(Expr larger, Expr smaller, Expr root, Expr residual) {
  const Expr sum = larger + smaller;
  const Expr twice_root = root + root;
  const Expr relative_error =
      fma(smaller - (sum - larger), twice_root, residual) / (twice_root * sum);
  const auto [exponent, f] = parts_from_bits(as_signed(sum));
  return fma(exponent, ln2, f + fma(f * f, polynomial(f, kLog), relative_error));
}

Expr log_of_twice(Expr x) { return log(x, Precision::full) + ln2; }

}  // namespace

BinaryParts binary_parts(Expr x) {
  // A subnormal's exponent field becomes negative, which the parts still read rightly.
  const Expr normalised = as_signed(x * (1 << kMantissaBits)) - (kMantissaBits << kMantissaBits);
  return parts_from_bits(select(x < kLeastNormal, normalised, as_signed(x)));
}

Expr log_of_normal(Expr x) { return natural_log(parts_from_bits(as_signed(x)), Precision::full); }

Expr log(Expr x, Precision precision) {
  return over_whole_domain(x,
                           [=](const BinaryParts& parts) { return natural_log(parts, precision); });
}

Expr log2(Expr x, Precision precision) {
  return over_whole_domain(x, [=](const BinaryParts& parts) {
    constexpr SplitConstant kFactor(std::numbers::log2e);
    return parts.exponent + scaled_log1p(parts.fraction, kFactor, 0, precision);
  });
}

Expr log10(Expr x, Precision precision) {
  return over_whole_domain(x, [=](const BinaryParts& parts) {
    constexpr SplitConstant kFactor(std::numbers::log10e);
    constexpr SplitConstant kPerBinade(ln2 * std::numbers::log10e);
    const Expr small = parts.exponent * kPerBinade.low;
    return fma(parts.exponent, kPerBinade.high,
               scaled_log1p(parts.fraction, kFactor, small, precision));
  });
}

// The rounded sum 1 + x only picks the power of two. With mantissas in [0.75, 1.5), the fraction
// then comes exactly from x itself. The signs are arranged so that -0 stays -0.
Expr log1p(Expr x) {
  const Expr sum = 1 + x;
  const Expr minus_exponent = (f32_bits(1.5) - 1 - as_signed(sum)) >> kMantissaBits;
  const Expr scale = power_of_two(minus_exponent + kExponentBias);
  const Expr f = fma(x, scale, -(1 - scale));
  const Expr usual =
      fma(cast(minus_exponent, DType::f32), -ln2, fma(f * f, polynomial(f, kLog1p), f));
  return select_rare(is_not_normal_below(sum, kHugeArgument), log(sum, Precision::full), usual);
}

Expr asinh(Expr x) {
  const Expr a = abs(x);
  const Expr root = sqrt(fma(a, a, 1));
  const Expr residual = fma(a, a, fma(-root, root, 1));
  const Expr usual = select(a >= 0x1p-12, log_of_sum_with_root(root, a, root, residual), a);
  return with_sign_of(x, select_rare(a > kHugeArgument, log_of_twice(a), usual));
}

Expr acosh(Expr x) {
  const Expr square = fma(x, x, -1);
  const Expr root = sqrt(square);
  const Expr usual = log_of_sum_with_root(x, root, root, fma(-root, root, square));
  const Expr edge = select(x > 1, log_of_twice(x), select(x == 1, x.like(0), NAN));
  return select_rare((x <= 1) | (x > kHugeArgument), edge, usual);
}

Expr atanh(Expr x) {
  const Expr a = abs(x);
  const Expr large = 0.5 * log((1 + a) / (1 - a), Precision::full);
  return with_sign_of(x, select(a < 0.5, odd_series(a, kAtanh), large));
}

}  // namespace tiledag::detail::numerics
