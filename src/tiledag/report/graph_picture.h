#pragma once

#include <map>
#include <set>
#include <string>

#include <tiledag/dag/ir/flat_graph.h>
#include <tiledag/dag/shapes/dims.h>

namespace tiledag::detail::report {

/// What a call adds to the picture. Both are by origin.
struct NodeNotes {
  std::map<NodeId, Dims> shapes = {};
  std::set<NodeId> removed = {};
};

/// The graph with its nodes' numbers, in which no output needs what only says how to differentiate.
FlatGraph without_gradient_rules(FlatGraph graph);

/// Such as "compare.le", or the name of an input.
std::string node_label(const FlatGraph& graph, const Node& node);

/// An <svg> element, with its own styles. Each node that is needed is a group, whose data-n is its
/// origin.
std::string graph_picture(const FlatGraph& graph, const NodeNotes& notes);

}  // namespace tiledag::detail::report
