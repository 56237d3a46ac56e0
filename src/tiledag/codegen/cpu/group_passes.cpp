#include <tiledag/codegen/cpu/group_passes.h>

#include <ranges>
#include <utility>

namespace tiledag::detail {
namespace {

/// Where there is no room for all, the later values come first: they save the longer chains.
std::vector<Memo> choose_memos(const RegionFrame& frame, const GroupPasses& passes) {
  const FlatGraph& graph = frame.graph;
  std::vector<bool> moving_inputs(graph.inputs.size());
  for (size_t i = 0; i < moving_inputs.size(); ++i)
    moving_inputs[i] =
        !is_fixed_along_row(frame.access(i)) && !frame.schedule.operands[i].is_of_group;
  const std::vector<std::set<NodeId>> kept = values_worth_keeping(graph, moving_inputs, passes);

  std::vector<Memo> memos;
  int bytes = 0;
  for (size_t pass = kept.size(); pass-- > 0;) {
    for (const NodeId id : kept[pass] | std::views::reverse) {
      const int size = size_of(graph[id].dtype);
      if (bytes + size <= frame.schedule.memo_bytes)
        memos.push_back({id, pass, std::exchange(bytes, bytes + size)});
    }
  }
  return memos;
}

}  // namespace

std::vector<bool> Passes::computed_in(const FlatGraph& graph, size_t pass) const {
  std::vector<bool> computed(graph.size());
  for (const NodeId id : in_order[pass].wanted) computed[id] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    const auto memo = std::ranges::find(memos, id, &Memo::node);
    if (is_reduction(graph[id].op) || (memo != memos.end() && memo->pass < pass))
      computed[id] = false;
    for (const NodeId arg : graph[id].args) computed[arg] = computed[arg] || computed[id];
  }
  return computed;
}

bool Passes::prefetches(const RegionFrame& frame, size_t pass, size_t operand) const {
  return frame.schedule.operands[operand].prefetches &&
         (frame.is_output(operand) ? pass + 2 == in_order.size()
                                   : pass == 1 || in_order.size() == 1);
}

void Passes::compute(const RegionFrame& frame, size_t pass, Scope& turn,
                     const std::function<IrValue(const Memo&)>& address_of) const {
  const Ir& ir = frame.ir;
  for (const Memo& memo : memos) {
    IrType type = ir.type_of(frame.graph[memo.node].dtype, turn.lanes());
    if (memo.pass < pass) turn.provide(memo.node, ir.load(type, address_of(memo)));
  }
  turn.compute(in_order[pass].wanted);
  for (const Memo& memo : memos) {
    if (memo.pass == pass) ir.store(turn.stored_form(memo.node), address_of(memo));
  }
}

Passes plan_passes(const RegionFrame& frame) {
  const GroupPasses planned =
      group_passes(frame.graph, [&](size_t i) { return !frame.schedule.operands[i].is_of_group; });
  return {planned, choose_memos(frame, planned)};
}

}  // namespace tiledag::detail
