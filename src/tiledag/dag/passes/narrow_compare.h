#pragma once

#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail {

/// Where an f16 or bf16 is widened only to be ordered against a constant or a Var, compares its
/// bits as integers instead. The result is the same; a vector holds twice the lanes, and converts
/// nothing.
FlatGraph compare_in_sixteen_bits(const FlatGraph& graph);

}  // namespace tiledag::detail
