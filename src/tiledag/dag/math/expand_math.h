#pragma once

#include <tiledag/dag/lowering/lower.h>

namespace tiledag::detail {

/// Replaces math, and the remainder of floats, by their definitions in the other primitives.
/// Only f64 functions that C's <math.h> has are left, and what is native.
FlatGraph expand_math(const FlatGraph& graph, NativeOps native = {});

}  // namespace tiledag::detail
