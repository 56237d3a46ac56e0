#include <tiledag/dag/shapes/call_levels.h>

#include <algorithm>

#include <tiledag/dag/ir/flat_graph.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/dag/shapes/view_shapes.h>

namespace tiledag::detail {
namespace {

/// Which values have the shape of the domain, and which that of a reduction's result.
struct Levels {
  std::vector<bool> full;
  std::vector<bool> reduced;
};

/// An input has the full shape if a reduction or a full value needs it, or if it has too many axes
/// for a result that has lost some. Any other may meet a result in its reduced shape, as a bias
/// does.
std::vector<bool> full_inputs(const FlatGraph& graph, const CallShapes& call, const Levels& levels,
                              const std::vector<bool>& past) {
  std::vector<bool> needed(graph.nodes.size());
  std::vector<bool> full(graph.inputs.size());
  size_t rank = 0;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (past[id] || (!needed[id] && !levels.full[id] && !is_reduction(node.op))) continue;
    for (const NodeId arg : node.args) needed[arg] = true;
    if (node.op != Op::input || graph.inputs[node.immediate].kind != InputKind::tensor) continue;
    full[node.immediate] = true;
    rank = std::max(rank, call.inputs[node.immediate].size());
  }
  for (size_t i = 0; i < full.size(); ++i) {
    const bool has_all_axes =
        !call.keepdim && call.inputs[i].size() >= rank && element_count(call.inputs[i]) != 1;
    const InputKind kind = graph.inputs[i].kind;
    if (kind == InputKind::packed || (kind == InputKind::tensor && has_all_axes)) full[i] = true;
  }
  return full;
}

std::vector<bool> reduced_nodes(const FlatGraph& graph, const CallShapes& call,
                                const std::vector<bool>& past) {
  Levels levels = {std::vector<bool>(graph.nodes.size()), std::vector<bool>(graph.nodes.size())};
  for (std::vector<bool> before; before != levels.full;) {
    before = levels.full;
    const std::vector<bool> inputs = full_inputs(graph, call, levels, past);
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (past[id]) continue;
      const Node& node = graph[id];
      const auto any_operand_is = [&](const std::vector<bool>& marked) {
        return std::ranges::any_of(node.args, [&](NodeId arg) { return marked[arg]; });
      };
      levels.reduced[id] = is_reduction(node.op);
      if (is_reduction(node.op) || node.op == Op::extent) continue;
      levels.full[id] = node.op == Op::domain || (node.op == Op::input && inputs[node.immediate]) ||
                        any_operand_is(levels.full);
      levels.reduced[id] = !levels.full[id] && any_operand_is(levels.reduced);
    }
  }
  return levels.reduced;
}

std::vector<bool> inputs_of_reduced_shape(const FlatGraph& graph, const std::vector<bool>& reduced,
                                          const std::vector<bool>& past) {
  // What follows a view has no level, so every input counts but the gradients that are given.
  if (!graph.common_shape && has_written_views(graph)) {
    std::vector<bool> gradients(graph.inputs.size());
    for (const Node& node : graph.nodes) {
      if (node.op == Op::check_shape && graph[node.args[0]].op == Op::input &&
          graph[node.args[1]].op == Op::as_output)
        gradients[graph[node.args[0]].immediate] = true;
    }
    return gradients;
  }
  std::vector<bool> at_full_shape(graph.nodes.size());
  for (const GraphOutput& output : graph.outputs) at_full_shape[output.value] = true;
  std::vector<bool> inputs(graph.inputs.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    if (graph[id].op == Op::input) inputs[graph[id].immediate] = !at_full_shape[id];
    if (past[id] && graph[id].op != Op::as_output) continue;
    if (!past[id] && !is_reduction(graph[id].op) && (reduced[id] || !at_full_shape[id])) continue;
    for (const NodeId arg : graph[id].args) at_full_shape[arg] = true;
  }
  return inputs;
}

}  // namespace

CallLevels::CallLevels(const FlatGraph& graph, const CallShapes& call)
    : past(nodes_past_common_shape(graph)),
      reduced(reduced_nodes(graph, call, past)),
      reduced_inputs(inputs_of_reduced_shape(graph, reduced, past)) {}

}  // namespace tiledag::detail
