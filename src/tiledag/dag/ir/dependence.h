#pragma once

// Which nodes of a graph depend on which.

#include <vector>

#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail {

/// For each node, whether an output or a rule depends on it.
std::vector<bool> needed_nodes(const FlatGraph& graph);

/// For each node, whether it follows a primitive that leaves_common_shape.
std::vector<bool> nodes_past_common_shape(const FlatGraph& graph);

}  // namespace tiledag::detail
