#pragma once

#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail {

/// A cheaper graph with the same shapes, and the same result for every input (NaN payloads aside).
FlatGraph simplify(const FlatGraph& graph);

}  // namespace tiledag::detail
