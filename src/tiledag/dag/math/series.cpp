#include <vector>

#include <tiledag/dag/math/series.h>

namespace tiledag::detail::numerics {

Expr polynomial(Expr t, Coefficients coefficients) { return scaled_polynomial(t, coefficients, 1); }

Expr scaled_polynomial(Expr t, Coefficients coefficients, float scale) {
  Expr sum = coefficients.back() * scale;
  for (size_t k = coefficients.size() - 1; k-- > 0;) sum = fma(sum, t, coefficients[k] * scale);
  return sum;
}

Expr ratio(Expr t, Coefficients numerator, Coefficients denominator, Precision precision) {
  const Expr dividend = polynomial(t, numerator);
  const Expr divisor = polynomial(t, denominator);
  return precision == Precision::estimated ? dividend * estimate_reciprocal(divisor)
                                           : dividend / divisor;
}

Expr saturating_ratio(Expr x, double end, Coefficients numerator, Coefficients denominator,
                      Precision precision) {
  const Expr bounded = clamped(x, -end, end);
  return clamped(bounded * ratio(bounded * bounded, numerator, denominator, precision), -1, 1);
}

Expr odd_series(Expr x, Coefficients coefficients) {
  // For either zero the cube is +0, and a negative P makes the product -0, which changes no sum.
  const bool negates = coefficients.front() > 0;
  std::vector<float> negative(coefficients.begin(), coefficients.end());
  for (float& coefficient : negative) coefficient = negates ? -coefficient : coefficient;
  const Expr square = x * x;
  return fma(fma(square, negates ? -x : x, 0), polynomial(square, negative), x);
}

WholeNumber nearest_whole(Expr x, double factor, int bias) {
  // Around this addend, floats are 1 apart.
  const int addend = (3 << (kMantissaBits - 1)) + bias;
  const Expr sum = factor == 1 ? x + addend : fma(x, factor, addend);
  return {sum - addend, as_unsigned(sum)};
}

Expr power_of_two(Expr biased) { return bitcast(biased << kMantissaBits, DType::f32); }

Expr scale_by_power_of_two(Expr x, Expr biased) {
  const Expr half = biased >> 1;
  return x * power_of_two(half) * power_of_two(biased - half);
}

Expr with_sign_of(Expr x, Expr magnitude) { return flip_sign(magnitude, sign_bit(x)); }

}  // namespace tiledag::detail::numerics
