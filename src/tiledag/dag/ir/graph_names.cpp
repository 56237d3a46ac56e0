#include <tiledag/dag/ir/graph_names.h>

#include <utility>

#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail {

Graph with_names(const Graph& graph, const GraphNames& names) {
  const auto rename = [](auto& operands, const std::vector<std::string>& given) {
    for (size_t i = 0; i < operands.size() && i < given.size(); ++i) {
      if (!given[i].empty()) operands[i].name = given[i];
    }
  };
  FlatGraph flat = graph.flat();
  if (!names.graph.empty()) flat.name = names.graph;
  rename(flat.inputs, names.inputs);
  rename(flat.vars, names.vars);
  rename(flat.outputs, names.outputs);
  return Graph(std::move(flat));
}

}  // namespace tiledag::detail
