#pragma once

#include <tiledag/dag/flat_graph.h>

namespace tiledag::detail {

/// Replaces math, and the remainder of floats, by their definitions in the other primitives.
/// Only f64 functions that C's <math.h> has are left, and random_bits if that is asked for.
FlatGraph expand_math(const FlatGraph& graph, bool keeps_random_bits = false);

}  // namespace tiledag::detail
