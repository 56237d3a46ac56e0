#include <tiledag/dag/ir/dependence.h>

namespace tiledag::detail {

std::vector<bool> needed_nodes(const FlatGraph& graph) {
  std::vector<bool> needed(graph.nodes.size());
  for (const GraphOutput& output : graph.outputs) needed[output.value] = true;
  for (const ValueRule& rule : graph.rules) needed[rule.value] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!needed[id]) continue;
    for (const NodeId arg : graph[id].args) needed[arg] = true;
  }
  return needed;
}

std::vector<bool> nodes_past_common_shape(const FlatGraph& graph) {
  std::vector<bool> past;
  for (const Node& node : graph.nodes) {
    bool is_past = leaves_common_shape(node.op);
    for (const NodeId arg : node.args) is_past = is_past || past[arg];
    past.push_back(is_past);
  }
  return past;
}

}  // namespace tiledag::detail
