#include <tiledag/tiling/running_sums.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail {
namespace {

class RunningSumFinder {
 public:
  explicit RunningSumFinder(const FlatGraph& graph) : graph_(graph) {}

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
    if (test.mode == Cmp::NE) return test.args == Args{value, value};
    const Node& tested = graph_[test.args[0]];
    return test.mode == Cmp::EQ && std::isinf(constant(test.args[1]).value_or(0)) &&
           (tested.op == Op::abs ? tested.args[0] : test.args[0]) == value;
  }

  std::optional<RunningSum> along_peak(NodeId sum, NodeId gap, RunningSum::Term term) const {
    if (graph_[gap].op != Op::sub || !is_float(graph_[gap].dtype)) return std::nullopt;
    NodeId peak = graph_[gap].args[1];
    if (const Node& guard = graph_[peak]; guard.op == Op::select && constant(guard.args[1]) &&
                                          is_false_where_finite(guard.args[0], guard.args[2])) {
      peak = guard.args[2];
    }
    if (graph_[peak].op != Op::reduce_max || graph_[peak].args[0] != graph_[gap].args[0]) {
      return std::nullopt;
    }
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
};

}  // namespace

std::vector<RunningSum> running_sums(const FlatGraph& graph, const GroupPasses& passes,
                                     bool is_piece) {
  const RunningSumFinder finder(graph);
  std::vector<RunningSum> all;
  for (const GroupPass& pass : passes.in_order) {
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
    if (pass.outputs.empty() && sums.size() == pass.reductions.size() &&
        std::ranges::all_of(sums, is_whole)) {
      all.insert(all.end(), sums.begin(), sums.end());
    }
  }
  return all;
}

std::vector<RunningSum> running_sums(const Region& region) {
  const GroupPasses passes =
      group_passes(region.graph, [&](size_t i) { return region.is_full(i); });
  return running_sums(region.graph, passes, region.pieces > 1);
}

}  // namespace tiledag::detail
