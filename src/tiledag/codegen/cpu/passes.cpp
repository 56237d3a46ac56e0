#include <tiledag/codegen/cpu/passes.h>

#include <tiledag/tiling/graph_analysis.h>

namespace tiledag::detail {

Passes plan_passes(const Frame& frame) {
  const FlatGraph& graph = frame.graph;
  const std::vector<int> phases = reduction_phases(graph);
  Passes passes;
  std::vector<Pass>& in_order = passes.in_order;
  const auto pass = [&](size_t number) -> Pass& {
    if (in_order.size() <= number) in_order.resize(number + 1);
    return in_order[number];
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_reduction(graph[id].op)) continue;
    pass(phases[id] - 1).reductions.push_back(id);
    pass(phases[id] - 1).wanted.push_back(graph[id].args[0]);
  }

  std::vector<size_t> full_outputs;
  for (size_t i = graph.inputs.size(); i < frame.operand_count(); ++i) {
    const bool is_full = !frame.schedule.operands[i].is_of_group;
    (is_full ? full_outputs : passes.group_outputs).push_back(i);
    if (is_full) pass(phases[frame.node_of(i)]);
  }
  for (const size_t i : full_outputs) {
    in_order.back().outputs.push_back(i);
    in_order.back().wanted.push_back(frame.node_of(i));
  }
  return passes;
}

}  // namespace tiledag::detail
