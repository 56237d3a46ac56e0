#pragma once

// More formulas on Values. Where a function is defined on floats alone, integers become f32.

#include <tiledag/dag/formulas/value.h>

namespace tiledag {

Value exp(const Value& a);
Value exp2(const Value& a);
Value expm1(const Value& a);
Value log(const Value& a);
Value log2(const Value& a);
Value log10(const Value& a);
Value log1p(const Value& a);
Value sin(const Value& a);
Value cos(const Value& a);
Value tan(const Value& a);
Value asin(const Value& a);
Value acos(const Value& a);
Value atan(const Value& a);
Value atan2(const Value& y, const Value& x);
Value sinh(const Value& a);
Value cosh(const Value& a);
Value tanh(const Value& a);
Value asinh(const Value& a);
Value acosh(const Value& a);
Value atanh(const Value& a);
Value erf(const Value& a);
Value erfc(const Value& a);
Value erfinv(const Value& a);
Value sigmoid(const Value& a);
Value rsqrt(const Value& a);
/// C's pow; of integers, exact and wrapping.
Value pow(const Value& base, const Value& exponent);

/// -1, 0 or 1. As in PyTorch, NaN gives 0.
Value sign(const Value& a);
Value copysign(const Value& magnitude, const Value& sign);
/// The exact remainder that has the sign of `a`.
Value fmod(const Value& a, const Value& b);
/// Python's // and %. For integers, b = 0 gives 0.
Value floor_div(const Value& a, const Value& b);
Value floor_mod(const Value& a, const Value& b);

Value is_nan(const Value& a);
Value is_inf(const Value& a);
Value is_finite(const Value& a);

/// No axes means all; negative ones count from the end. Integers are summed and multiplied as i64.
Value sum(const Value& a, const Dims& axes = {}, bool keepdim = false);
Value prod(const Value& a, const Dims& axes = {}, bool keepdim = false);
Value mean(const Value& a, const Dims& axes = {}, bool keepdim = false);
Value amax(const Value& a, const Dims& axes = {}, bool keepdim = false);
Value amin(const Value& a, const Dims& axes = {}, bool keepdim = false);
Value any(const Value& a, const Dims& axes = {}, bool keepdim = false);
Value all(const Value& a, const Dims& axes = {}, bool keepdim = false);

/// Each element's index along an axis, as i64, in the shape of `like`.
Value iota(const Value& like, int axis);
/// Random floats strictly inside (0, 1), in the shape of `like`. The element with the row-major
/// index i takes number offset + i of the seed's stream, on every device and in every layout.
Value uniform(const Value& like, const Value& seed, const Value& offset = 0,
              DType dtype = DType::f32);

}  // namespace tiledag
