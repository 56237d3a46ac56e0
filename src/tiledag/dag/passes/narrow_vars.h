#pragma once

#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail {

/// Where a Var is used only as rounded to one float dtype, the Var gets that dtype. The host then
/// rounds it, and an integer and a float share one kernel.
FlatGraph narrow_vars(FlatGraph graph);

}  // namespace tiledag::detail
