#pragma once

#include <map>
#include <set>
#include <string>

#include <tiledag/dag/dims.h>
#include <tiledag/dag/flat_graph.h>

namespace tiledag::detail::report {

/// What a call adds to the picture. Both are by origin.
struct NodeNotes {
  std::map<NodeId, Dims> shapes = {};
  std::set<NodeId> removed = {};
};

/// Such as "compare.le", or the name of an input.
std::string node_label(const FlatGraph& graph, const Node& node);

/// An <svg> element, with its own styles. Each node's group has its origin as data-n.
std::string graph_picture(const FlatGraph& graph, const NodeNotes& notes);

}  // namespace tiledag::detail::report
