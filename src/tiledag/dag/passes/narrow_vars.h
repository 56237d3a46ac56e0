#pragma once

// A caller's number is an f64 or an i64, and most formulas only round it. This moves the rounding
// to the host:
//
//   var t f64;  x * cast<f32>(t)    ->    var t f32;  x * t

#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail {

/// Where a Var is used only as rounded to one float dtype, the Var gets that dtype. The host then
/// rounds it, and an integer and a float share one kernel.
FlatGraph narrow_vars(FlatGraph graph);

}  // namespace tiledag::detail
