#pragma once

#include <vector>

#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail {

/// Whether a node's shape is the broadcast of its operands'.
bool broadcasts_operands(const Node& node);

/// A number for each node. Two nodes with one number have one shape in every call.
std::vector<int> shape_classes(const FlatGraph& graph);

}  // namespace tiledag::detail
