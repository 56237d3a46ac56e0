#pragma once

#include <tiledag/dag/lowering/lower.h>
#include <tiledag/dag/math/expr.h>

namespace tiledag::detail::numerics {

/// Any cast, with one rounding, in lowered primitives.
Expr lower_cast(Expr x, DType to, Round::Mode mode, NativeOps native);

}  // namespace tiledag::detail::numerics
