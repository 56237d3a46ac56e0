#include <tiledag/dag/passes/unroll_windows.h>

#include <algorithm>
#include <bit>

#include <tiledag/dag/shapes/layout.h>
#include <tiledag/dag/shapes/shaped_builder.h>

namespace tiledag::detail {
namespace {

/// A 7 x 7 window.
constexpr int64_t kMostTerms = 49;

/// For each value, whether a window or a joint lies before it, with no reduction between them.
std::vector<bool> windowed_values(const FlatGraph& graph) {
  std::vector<bool> windowed;
  for (const Node& node : graph.nodes) {
    const bool follows = !is_reduction(node.op) && node.op != Op::node && node.op != Op::extent &&
                         std::ranges::any_of(node.args, [&](NodeId arg) { return windowed[arg]; });
    windowed.push_back(follows || node.op == Op::window || node.op == Op::with_slice);
  }
  return windowed;
}

NodeId unrolled(ShapedBuilder& result, const Node& reduction, const Dims& shape) {
  std::vector<NodeId> terms = {reduction.args[0]};
  const Dims operand = result.shapes[terms[0]];
  for (size_t axis = 0; axis < operand.size(); ++axis) {
    if (!has_axis(reduction.immediate, axis)) continue;
    for (const NodeId term : std::exchange(terms, {})) {
      for (int64_t i = 0; i < operand[axis]; ++i)
        terms.push_back(result.sliced(term, {axis, i, 1}));
    }
  }
  NodeId total = result.combined(combiner_of(reduction.op), std::move(terms));
  if (reduction.op == Op::reduce_sum && is_float(reduction.dtype)) {  // A sum of -0's is 0.
    const NodeId zero = result.zeros(reduction.dtype, {});
    total = result.add({Op::add, reduction.dtype, {total, zero}}, Dims(result.shapes[total]));
  }
  return result.reshaped(total, shape);
}

}  // namespace

ShapedGraph unroll_windows(ShapedGraph shaped) {
  const FlatGraph& graph = shaped.graph;
  if (!has_views(graph)) return shaped;
  const std::vector<bool> windowed = windowed_values(graph);
  ShapedBuilder result(graph);
  std::vector<NodeId> copies;
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    const int64_t terms = is_reduction(node.op) && windowed[node.args[0]]
                              ? count_along(shaped.shapes[node.args[0]], node.immediate)
                              : 0;
    for (NodeId& arg : node.args) arg = copies[arg];
    result.builder.set_origin(node.origin);
    const bool unrolls = terms > 1 && terms <= kMostTerms &&
                         element_count(shaped.shapes[id]) > terms &&
                         std::ssize(result.shapes) < std::ssize(graph.nodes) + int64_t{kMaxNodes};
    copies.push_back(unrolls ? unrolled(result, node, shaped.shapes[id])
                             : result.add(node, shaped.shapes[id]));
  }
  for (const GraphOutput& output : graph.outputs)
    result.builder.output(copies[output.value], output.name, output.packed);
  return std::move(result).finish();
}

}  // namespace tiledag::detail
