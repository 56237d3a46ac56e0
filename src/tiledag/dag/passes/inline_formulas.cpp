#include <tiledag/dag/passes/inline_formulas.h>

#include <algorithm>

#include <tiledag/base/fail.h>
#include <tiledag/dag/ir/formula_node.h>
#include <tiledag/dag/ir/node_use.h>

namespace tiledag::detail {

ShapedGraph inline_formulas(ShapedGraph shaped,
                            const std::function<bool(const NodeDefinition&)>& has_kernel) {
  const auto formula_for = [&](const Node& node) -> const FormulaNode* {
    if (node.op != Op::node || has_kernel(*node_use(node).definition)) return nullptr;
    return as_replaceable(*node_use(node).definition);
  };
  if (std::ranges::none_of(shaped.graph.nodes, formula_for)) return shaped;

  Builder builder(shaped.graph.name);
  builder.graph() = shaped.graph;
  builder.graph().nodes.clear();
  std::vector<Dims> shapes;
  const auto shaped_as = [&](NodeId added, const Dims& shape) {
    if (added == std::ssize(shapes)) shapes.push_back(shape);
    if (shapes[added] != shape) internal_error("a node's formula gives another shape than it does");
    return added;
  };
  std::vector<NodeId> copies;
  for (NodeId id = 0; id < shaped.graph.size(); ++id) {
    Node node = shaped.graph[id];
    for (NodeId& arg : node.args) arg = copies[arg];
    const FormulaNode* definition = formula_for(node);
    if (definition == nullptr) {
      copies.push_back(shaped_as(builder.add(node), shaped.shapes[id]));
      continue;
    }
    // Each result brings only what it needs. The builder merges what two of them share.
    const NodeSite site = node_site(builder.graph(), shapes, node);
    FlatGraph graph = definition->formula_graph(site);
    graph.outputs = {GraphOutput(graph.outputs[node.mode])};
    const ShapedGraph formula = inline_formulas(infer_shapes(graph, {site.shapes}), has_kernel);
    builder.set_origin(node.origin);
    const std::vector<NodeId> added = splice(builder, formula.graph, node.args);
    for (size_t i = 0; i < added.size(); ++i) shaped_as(added[i], formula.shapes[i]);
    copies.push_back(shaped_as(added[formula.graph.outputs[0].value], shaped.shapes[id]));
  }
  for (GraphOutput& output : builder.graph().outputs) output.value = copies[output.value];
  return finish_shaped(std::move(builder), shapes);
}

}  // namespace tiledag::detail
