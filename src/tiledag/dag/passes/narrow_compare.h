#pragma once

// Spares a CPU the widening of 16-bit floats that are only compared. With a bf16 x and a constant
// c:
//
//   cast<f32>(x) > c    ->    comparisons of bitcast<i16>(x) with integers that follow from c alone

#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail {

/// Where an f16 or bf16 is widened only to be ordered against a constant or a Var, compares its
/// bits as integers instead. The result is the same; a vector holds twice the lanes, and converts
/// nothing.
FlatGraph compare_in_sixteen_bits(const FlatGraph& graph);

}  // namespace tiledag::detail
