#pragma once

// Takes out work that changes no result. With i8 inputs and an f32 x:
//
//   select(!m, a, b)               ->  select(m, b, a)
//   cast<f32>(a) < cast<f32>(b)    ->  a < b
//   x / 4 * 1                      ->  x * 0.25
//
// It does no algebra on floats. x + 0 stays, since it changes -0.

#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail {

/// A cheaper graph with the same shapes, and the same result for every input (NaN payloads aside).
FlatGraph simplify(const FlatGraph& graph);

}  // namespace tiledag::detail
