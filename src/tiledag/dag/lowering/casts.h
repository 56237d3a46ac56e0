#pragma once

#include <tiledag/dag/lowering/lower.h>
#include <tiledag/dag/math/expr.h>

namespace tiledag::detail::numerics {

// Conversions between f32 and the floats that are narrower, in lowered primitives.

Expr widen_to_f32(Expr narrow, NativeOps native);
Expr narrow_from_f32(Expr x, DType to, Round::Mode mode, NativeOps native);
/// By RINT, of an `x` that ShortNans holds for.
Expr short_nan_to_bf16(Expr x);

/// Any cast, with one rounding, in lowered primitives.
Expr lower_cast(Expr x, DType to, Round::Mode mode, NativeOps native);

}  // namespace tiledag::detail::numerics
