#pragma once

#include <string>
#include <vector>

#include <tiledag/dag/ir/graph.h>

namespace tiledag::detail {

/// Names in the order of the operands. Where one is empty or missing, the old name stays.
struct GraphNames {
  std::string graph = {};
  std::vector<std::string> inputs = {};
  std::vector<std::string> vars = {};
  std::vector<std::string> outputs = {};
};

Graph with_names(const Graph& graph, const GraphNames& names);

}  // namespace tiledag::detail
