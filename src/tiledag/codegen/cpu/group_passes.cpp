#include <tiledag/codegen/cpu/group_passes.h>

#include <algorithm>
#include <utility>

namespace tiledag::detail {
namespace {

std::vector<Memo> choose_memos(const RegionFrame& frame, const std::vector<Pass>& passes) {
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

void Passes::compute(const RegionFrame& frame, size_t pass, Scope& step,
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

Passes plan_passes(const RegionFrame& frame) {
  const GroupPasses planned =
      group_passes(frame.graph, [&](size_t i) { return !frame.schedule.operands[i].is_of_group; });
  Passes passes = {{}, planned.group_outputs, {}};
  for (const GroupPass& pass : planned.in_order) {
    std::vector<NodeId>& wanted = passes.in_order.emplace_back(Pass{pass, {}}).wanted;
    for (const NodeId id : pass.reductions) wanted.push_back(frame.graph[id].args[0]);
    for (const size_t i : pass.outputs) wanted.push_back(frame.node_of(i));
  }
  passes.memos = choose_memos(frame, passes.in_order);
  return passes;
}

}  // namespace tiledag::detail
