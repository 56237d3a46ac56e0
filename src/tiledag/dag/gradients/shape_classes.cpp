#include <tiledag/dag/gradients/shape_classes.h>

#include <algorithm>
#include <iterator>
#include <map>

namespace tiledag::detail {
namespace {

bool has_rank_zero(const FlatGraph& graph, const Node& node) {
  return node.op == Op::constant || node.op == Op::var || node.op == Op::extent ||
         node.op == Op::attribute || node.op == Op::given || node.op == Op::check_within ||
         (node.op == Op::input && graph.inputs[node.immediate].kind == InputKind::scalar);
}

}  // namespace

bool broadcasts_operands(const Node& node) {
  return primitive(node.op).shape_rule == ShapeRule::elementwise || node.op == Op::broadcast ||
         node.op == Op::detach || node.op == Op::with_slope || node.op == Op::check_extent;
}

// A shape is the broadcast of those of some sources: inputs, reductions and their like.
std::vector<int> shape_classes(const FlatGraph& graph) {
  using Sources = std::vector<NodeId>;
  constexpr size_t kMostSources = 2 * kMaxOperands;
  std::map<Sources, int> numbers;
  std::vector<const Sources*> sources_of_class;
  std::vector<int> classes;
  for (NodeId id = 0; id < graph.size(); ++id) {
    Sources sources;
    if (broadcasts_operands(graph[id])) {
      for (const NodeId arg : graph[id].args) {
        Sources both;
        std::ranges::set_union(sources, *sources_of_class[classes[arg]], std::back_inserter(both));
        sources = std::move(both);
      }
      if (sources.size() > kMostSources) sources = {id};
    } else if (!has_rank_zero(graph, graph[id])) {
      sources = {id};
    }
    const auto [entry, is_new] = numbers.try_emplace(std::move(sources), numbers.size());
    if (is_new) sources_of_class.push_back(&entry->first);
    classes.push_back(entry->second);
  }
  return classes;
}

}  // namespace tiledag::detail
