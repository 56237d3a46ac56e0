#include <tiledag/dag/passes/narrow_vars.h>

#include <optional>
#include <vector>

#include <tiledag/dag/ir/builder.h>
#include <tiledag/dag/ir/written_constant.h>

namespace tiledag::detail {

FlatGraph narrow_vars(FlatGraph graph) {
  std::vector<std::optional<DType>> used_as(graph.vars.size());
  const auto note_use = [&](NodeId operand, std::optional<DType> rounded_to) {
    const Node& var = graph[operand];
    if (var.op != Op::var) return;
    std::optional<DType>& use = used_as[var.immediate];
    use = rounded_to && use.value_or(*rounded_to) == rounded_to ? *rounded_to : var.dtype;
  };
  for (const Node& node : graph.nodes) {
    const bool rounds = node.op == Op::cast && is_float(node.dtype) && node.mode == Round::RINT;
    for (const NodeId arg : node.args) {
      note_use(arg, rounds ? std::optional(node.dtype) : std::nullopt);
    }
  }
  for (const GraphOutput& output : graph.outputs) note_use(output.value, std::nullopt);

  for (Node& node : graph.nodes) {
    if (node.op != Op::var) continue;
    node.dtype = graph.vars[node.immediate].dtype = used_as[node.immediate].value_or(node.dtype);
  }
  return rewrite(graph, [](Builder& builder, const Node& node) {
    FlatGraph& made = builder.graph();
    if (node.op == Op::cast && node.dtype == DType::f32 && made[node.args[0]].op == Op::constant &&
        loses_constant(node, made[node.args[0]])) {
      made.nodes.push_back(node);  // the builder would fold it, and hide it from `check`
      return made.size() - 1;
    }
    const bool is_idle = node.op == Op::cast && builder.dtype(node.args[0]) == node.dtype;
    return is_idle ? node.args[0] : builder.add(node);
  });
}

}  // namespace tiledag::detail
