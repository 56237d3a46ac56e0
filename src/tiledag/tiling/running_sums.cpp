#include <tiledag/tiling/running_sums.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include <tiledag/dag/interpreter/evaluate.h>
#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail {
namespace {

class RunningSumFinder {
 public:
  RunningSumFinder(const FlatGraph& graph, const std::vector<bool>& varying_inputs)
      : graph_(graph),
        varying_(varying_nodes(graph, varying_inputs)),
        phases_(reduction_phases(graph)) {}

  std::optional<RunningSum> match(NodeId sum) const {
    if (graph_[sum].op != Op::reduce_sum) return std::nullopt;
    const NodeId id = graph_[sum].args[0];
    const Node& term = graph_[id];
    if (term.op == Op::exp) return along_peak(sum, term.args[0], RunningSum::weights);
    if (const std::optional<NodeId> gap = tested_for_zero(id)) {
      return along_peak(sum, *gap, RunningSum::ties);
    }
    if (term.op != Op::sub || graph_[term.args[0]].op != Op::exp) return std::nullopt;
    const NodeId gap = graph_[term.args[0]].args[0];
    return tested_for_zero(term.args[1]) == gap ? along_peak(sum, gap, RunningSum::rest)
                                                : std::nullopt;
  }

  std::optional<RunningSum> match_scaled(NodeId sum) const {
    const Node& term = graph_[graph_[sum].args[0]];
    if (graph_[sum].op != Op::reduce_sum || term.op != Op::exp) return std::nullopt;
    NodeId gap = term.args[0];
    int known_in = 0;
    while (graph_[gap].op == Op::mul || graph_[gap].op == Op::div) {
      const Args& args = graph_[gap].args;
      const size_t factor = graph_[gap].op == Op::mul && varying_[args[1]] ? 0 : 1;
      if (varying_[args[factor]]) return std::nullopt;
      known_in = std::max(known_in, phases_[args[factor]]);
      gap = args[1 - factor];
    }
    const Node& node = graph_[gap];
    if (node.op != Op::sub || !varying_[gap] || !is_peak_of(node.args[1], node.args[0]) ||
        known_in >= phases_[node.args[1]]) {
      return std::nullopt;
    }
    return RunningSum{sum, node.args[1], RunningSum::scaled};
  }

  std::optional<RunningSum> match_place(NodeId least) const {
    const Node& term = graph_[graph_[least].args[0]];
    if (graph_[least].op != Op::reduce_min || term.op != Op::select || !is_integer(term.dtype) ||
        graph_[term.args[2]].op != Op::constant ||
        graph_[term.args[2]].immediate != reduction_identity(Op::reduce_min, term.dtype)) {
      return std::nullopt;
    }
    // argmax also finds a NaN, which only a group whose peak is NaN has.
    const Node& mask = graph_[term.args[0]];
    const Node& test = mask.op == Op::bit_or ? graph_[mask.args[0]] : mask;
    if (test.op != Op::compare || test.mode != Cmp::EQ || !is_peak_of(test.args[1], test.args[0]) ||
        (mask.op == Op::bit_or && !is_nan_test(mask.args[1], test.args[0])) ||
        phases_[term.args[1]] >= phases_[test.args[1]]) {
      return std::nullopt;
    }
    return RunningSum{least, test.args[1], RunningSum::place};
  }

  /// Whether all that is seen of the two is rest + (ties - constant).
  bool are_only_added(NodeId rest, NodeId ties) const {
    const std::optional<NodeId> total = only_user(rest);
    const std::optional<NodeId> fewer = only_user(ties);
    return total && fewer && graph_[*total].op == Op::add && only_user(*fewer) == total &&
           graph_[*fewer].op == Op::sub && graph_[graph_[*fewer].args[1]].op == Op::constant;
  }

 private:
  std::optional<double> constant(NodeId id) const {
    if (graph_[id].op != Op::constant) return std::nullopt;
    return to_double(graph_[id].immediate, graph_[id].dtype);
  }

  bool is_peak_of(NodeId peak, NodeId x) const {
    return graph_[peak].op == Op::reduce_max && graph_[peak].args[0] == x &&
           is_float(graph_[peak].dtype);
  }

  bool is_nan_test(NodeId mask, NodeId x) const {
    const Node& test = graph_[mask];
    return test.op == Op::compare && test.mode == Cmp::NE && test.args == Args{x, x};
  }

  /// The s of cast(s == 0).
  std::optional<NodeId> tested_for_zero(NodeId id) const {
    if (graph_[id].op != Op::cast) return std::nullopt;
    const Node& test = graph_[graph_[id].args[0]];
    if (test.op != Op::compare || test.mode != Cmp::EQ || constant(test.args[1]) != 0 ||
        graph_[test.args[0]].dtype != graph_[id].dtype) {
      return std::nullopt;
    }
    return test.args[0];
  }

  bool is_false_where_finite(NodeId mask, NodeId value) const {
    const Node& test = graph_[mask];
    if (test.op == Op::bit_or) {
      return is_false_where_finite(test.args[0], value) &&
             is_false_where_finite(test.args[1], value);
    }
    if (test.op != Op::compare) return false;
    if (is_nan_test(mask, value)) return true;
    const Node& tested = graph_[test.args[0]];
    return test.mode == Cmp::EQ && std::isinf(constant(test.args[1]).value_or(0)) &&
           (tested.op == Op::abs ? tested.args[0] : test.args[0]) == value;
  }

  std::optional<RunningSum> along_peak(NodeId sum, NodeId gap, RunningSum::Term term) const {
    if (graph_[gap].op != Op::sub) return std::nullopt;
    NodeId peak = graph_[gap].args[1];
    if (const Node& guard = graph_[peak]; guard.op == Op::select && constant(guard.args[1]) &&
                                          is_false_where_finite(guard.args[0], guard.args[2])) {
      peak = guard.args[2];
    }
    if (!is_peak_of(peak, graph_[gap].args[0])) return std::nullopt;
    return RunningSum{sum, peak, term};
  }

  std::optional<NodeId> only_user(NodeId value) const {
    std::vector<NodeId> users;
    for (NodeId id = value; id < graph_.size(); ++id) {
      users.insert(users.end(), std::ranges::count(graph_[id].args, value), id);
    }
    if (users.size() != 1 || std::ranges::count(graph_.outputs, value, &GraphOutput::value) != 0) {
      return std::nullopt;
    }
    return users[0];
  }

  const FlatGraph& graph_;
  std::vector<bool> varying_;
  std::vector<int> phases_;
};

}  // namespace

std::vector<RunningSum> running_sums(const FlatGraph& graph,
                                     const std::function<bool(size_t)>& is_full, bool is_piece) {
  std::vector<bool> varying_inputs(graph.inputs.size());
  for (size_t i = 0; i < varying_inputs.size(); ++i) varying_inputs[i] = is_full(i);
  const RunningSumFinder finder(graph, varying_inputs);
  const GroupPasses passes = group_passes(graph, is_full);
  std::vector<RunningSum> all;
  for (const GroupPass& pass : passes.in_order) {
    if (!pass.outputs.empty()) continue;
    std::vector<RunningSum> sums;
    for (const NodeId id : pass.reductions) {
      if (const std::optional<RunningSum> sum = finder.match(id)) sums.push_back(*sum);
    }
    const auto is_whole = [&](const RunningSum& one) {
      const auto pairs_with_it = [&](const RunningSum& other) {
        return one.peak == other.peak &&
               (finder.are_only_added(one.sum, other.sum) ||
                finder.are_only_added(other.sum, one.sum)) &&
               one.term + other.term == RunningSum::rest + RunningSum::ties;
      };
      return one.term == RunningSum::weights || is_piece ||
             std::ranges::any_of(sums, pairs_with_it);
    };
    if (sums.size() < pass.reductions.size() || !std::ranges::all_of(sums, is_whole)) {
      sums.clear();
      for (const NodeId id : pass.reductions) {
        if (const auto sum = finder.match_scaled(id)) sums.push_back(*sum);
        if (const auto place = finder.match_place(id)) sums.push_back(*place);
      }
    }
    if (sums.size() == pass.reductions.size()) all.insert(all.end(), sums.begin(), sums.end());
  }
  return all;
}

std::vector<RunningSum> running_sums(const Region& region) {
  return running_sums(region.graph, [&](size_t i) { return region.is_full(i); }, region.pieces > 1);
}

}  // namespace tiledag::detail
