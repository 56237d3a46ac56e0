#include <tiledag/verify/culprit.h>

#include <cmath>

#include <tiledag/base/fail.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/verify/runner.h>
#include <tiledag/verify/wide.h>
#include <tiledag/verify/wording.h>

namespace tiledag::detail::verify {
namespace {

/// The graph with one more output for each node, in a form that leaves a DAG's shapes as they are.
Closed with_every_step(Closed closed) {
  FlatGraph& graph = closed.graph;
  for (NodeId id = 0, count = graph.size(); id < count; ++id) {
    graph.nodes.push_back({Op::check_shape, graph[id].dtype, {id, id}});
    graph.outputs.push_back({"step", graph.size() - 1});
  }
  return closed;
}

/// Each node's elements.
Results steps_of(const Closed& traced, const Case& values, size_t own_outputs) {
  Results results = interpret(traced.graph, values, {}, call_shapes(traced.call, {}));
  results.erase(results.begin(), results.begin() + static_cast<ptrdiff_t>(own_outputs));
  return results;
}

bool is_too_large_to_trace(const Space& space) {
  return space.elements_in_a_case() * space.operators[0].graph.size() > int64_t{1} << 25;
}

/// What an output comes from, less the branches that a single element does not take.
std::vector<bool> steps_towards(const FlatGraph& graph, const Results& steps, size_t output) {
  std::vector<bool> leads(graph.nodes.size());
  leads[graph.outputs[output].value] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!leads[id]) continue;
    const Node& node = graph[id];
    for (size_t i = 0; i < node.args.size(); ++i) {
      const std::vector<uint64_t>& mask = steps[node.args[0]].bits;
      const bool is_untaken =
          node.op == Op::select && mask.size() == 1 && i == (mask[0] != 0 ? 2 : 1);
      if (!is_untaken) leads[node.args[i]] = true;
    }
  }
  return leads;
}

}  // namespace

std::string overflowing_step(const Space& space, const Case& values, size_t output) {
  if (is_too_large_to_trace(space)) return {};
  const FlatGraph& graph = space.operators[0].graph;
  const Closed traced = with_every_step(space.operators[0]);
  const Results steps = steps_of(traced, values, graph.outputs.size());
  const Results wide =
      steps_of(widened(space, traced), widened(space, values), graph.outputs.size());
  const std::vector<bool> leads = steps_towards(graph, steps, output);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!leads[id] || !is_float(graph[id].dtype)) continue;
    for (size_t i = 0; i < steps[id].bits.size(); ++i) {
      const double exact = to_double(wide[id].bits[i], DType::f64);
      if (std::isfinite(to_double(steps[id].bits[i], graph[id].dtype)) || !std::isfinite(exact))
        continue;
      return fmt::format("{} gives {} in {}, where its value is {:.6g}", expression_text(graph, id),
                         format_element(steps[id].bits[i], graph[id].dtype),
                         name_of(graph[id].dtype), exact);
    }
  }
  return {};
}

}  // namespace tiledag::detail::verify
