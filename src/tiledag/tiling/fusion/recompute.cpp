#include <tiledag/tiling/fusion/recompute.h>

#include <algorithm>
#include <map>
#include <set>

#include <tiledag/tiling/fusion/index_map.h>
#include <tiledag/tiling/fusion/sections.h>
#include <tiledag/tiling/graph_analysis.h>

namespace tiledag::detail {
namespace {

/// A section that needs no more earlier values than this loads them all.
constexpr size_t kFewLoads = 8;

class Recomputer {
 public:
  Recomputer(const ShapedGraph& shaped, const std::vector<int>& sections)
      : shaped_(shaped), graph_(shaped.graph), sections_(sections), result_{{graph_, {}}, {}} {
    result_.shaped.graph.nodes.clear();
  }

  SectionedGraph run() && {
    for (NodeId begin = 0, end = 0; begin < graph_.size(); begin = end) {
      while (end < graph_.size() && sections_[end] == sections_[begin]) ++end;
      at_hand_.clear();
      bring_earlier_values(begin, end);
      for (NodeId id = begin; id < end; ++id) moved_.push_back(copy(id, sections_[begin]));
    }
    for (GraphOutput& output : result_.shaped.graph.outputs) output.value = moved_[output.value];
    return std::move(result_);
  }

 private:
  void bring_earlier_values(NodeId begin, NodeId end) {
    std::set<NodeId> needed;
    for (NodeId id = begin; id < end; ++id) {
      for (size_t i = 0; i < data_operand_count(shaped_, id); ++i) {
        const NodeId arg = graph_[id].args[i];
        if (arg < begin && is_stored_across(shaped_, arg)) needed.insert(arg);
      }
    }
    if (needed.size() <= kFewLoads) return;

    int64_t left_for_section = kSectionCost;
    for (const NodeId id : needed) {
      std::set<NodeId> recipe;
      const int64_t allowed = std::min(kCostOfStoring, left_for_section);
      if (int64_t left = allowed; find_recipe(id, recipe, left)) {
        for (const NodeId step : recipe) at_hand_[step] = copy(step, sections_[begin]);
        left_for_section -= allowed - left;
      } else {
        at_hand_[id] = moved_[id];
      }
    }
  }

  /// Adds the nodes that make `id` of what is at hand. False if they cost more than is left.
  bool find_recipe(NodeId id, std::set<NodeId>& recipe, int64_t& left) const {
    if (!is_stored_across(shaped_, id) || at_hand_.contains(id) || !recipe.insert(id).second)
      return true;
    const Node& node = graph_[id];
    left -= std::max<int64_t>(1, instruction_cost(node));
    if (left < 0 || node.op == Op::node || is_reduction(node.op)) return false;
    for (size_t i = 0; i < data_operand_count(shaped_, id); ++i) {
      if (!find_recipe(node.args[i], recipe, left)) return false;
    }
    return true;
  }

  NodeId copy(NodeId id, int section) {
    FlatGraph& graph = result_.shaped.graph;
    size_t i = 0;
    for (NodeId& arg : graph.nodes.emplace_back(graph_[id]).args) {
      const bool is_at_hand = i++ < data_operand_count(shaped_, id) && at_hand_.contains(arg);
      arg = is_at_hand ? at_hand_.at(arg) : moved_[arg];
    }
    result_.shaped.shapes.push_back(shaped_.shapes[id]);
    result_.sections.push_back(section);
    return graph.size() - 1;
  }

  const ShapedGraph& shaped_;
  const FlatGraph& graph_;
  const std::vector<int>& sections_;
  SectionedGraph result_;
  /// Where each node is in the result.
  std::vector<NodeId> moved_;
  /// The same for those of earlier sections that the current one loads, or has computed again.
  std::map<NodeId, NodeId> at_hand_;
};

}  // namespace

SectionedGraph with_recomputed_values(ShapedGraph shaped, std::vector<int> sections) {
  if (sections.empty() || sections.back() == 0) return {std::move(shaped), std::move(sections)};
  return Recomputer(shaped, sections).run();
}

}  // namespace tiledag::detail
