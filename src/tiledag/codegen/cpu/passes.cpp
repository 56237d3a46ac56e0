#include <tiledag/codegen/cpu/passes.h>

#include <algorithm>
#include <utility>

#include <tiledag/tiling/graph_analysis.h>

namespace tiledag::detail {
namespace {

std::vector<Memo> choose_memos(const Frame& frame, const std::vector<Pass>& passes) {
  constexpr int kCostWorthAStore = 10;
  const FlatGraph& graph = frame.graph;
  std::vector<bool> moving_inputs(graph.inputs.size());
  for (size_t i = 0; i < moving_inputs.size(); ++i)
    moving_inputs[i] =
        !is_fixed_along_row(frame.access(i)) && !frame.schedule.operands[i].is_of_group;
  const std::vector<bool> varying = varying_nodes(graph, moving_inputs);

  std::vector<int> depth(graph.nodes.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!varying[id]) continue;
    for (const NodeId arg : graph[id].args) depth[id] = std::max(depth[id], depth[arg]);
    depth[id] += is_math(graph[id].op) ? kCostWorthAStore : 1;
  }

  std::vector<Memo> memos;
  int bytes = 0;
  std::vector<size_t> first_pass(graph.nodes.size(), SIZE_MAX);
  for (size_t pass = 0; pass < passes.size(); ++pass) {
    std::vector<bool> needed(graph.nodes.size());
    for (const NodeId id : passes[pass].wanted) needed[id] = true;
    for (NodeId id = graph.size(); id-- > 0;) {
      if (!needed[id] || !varying[id] || std::ranges::count(memos, id, &Memo::node) > 0) continue;
      const int size = size_of(graph[id].dtype);
      if (first_pass[id] < pass && depth[id] >= kCostWorthAStore &&
          bytes + size <= frame.schedule.memo_bytes) {
        memos.push_back({id, first_pass[id], std::exchange(bytes, bytes + size)});
        continue;
      }
      first_pass[id] = std::min(first_pass[id], pass);
      for (const NodeId arg : graph[id].args) needed[arg] = true;
    }
  }
  return memos;
}

}  // namespace

void Passes::compute(const Frame& frame, size_t pass, Scope& step,
                     const std::function<IrValue(const Memo&)>& address_of) const {
  const Ir& ir = frame.ir;
  for (const Memo& memo : memos) {
    IrType type = ir.type_of(frame.graph[memo.node].dtype, step.lanes());
    if (memo.pass < pass) step.provide(memo.node, ir.load(type, address_of(memo)));
  }
  step.compute(in_order[pass].wanted);
  for (const Memo& memo : memos) {
    if (memo.pass == pass) ir.store(step.stored_form(memo.node), address_of(memo));
  }
}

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
  passes.memos = choose_memos(frame, in_order);
  return passes;
}

}  // namespace tiledag::detail
