#include <tiledag/tiling/fusion/sections.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include <tiledag/dag/shapes/layout.h>
#include <tiledag/tiling/fusion/index_map.h>
#include <tiledag/tiling/graph_analysis.h>

namespace tiledag::detail {
namespace {

/// Each pass over a group computes again what led to the passes before it.
constexpr int kMostPasses = 8;
/// A tensor's address and strides take a compiler as long as this many instructions do.
constexpr int64_t kTemporaryCost = 16;

bool is_long(const FlatGraph& graph) { return instruction_cost(graph) > kSectionCost; }

/// Each node's instructions. In a long graph, a value that waits long for its next use is likely to
/// be stored and loaded, or computed again, which counts too.
std::vector<int64_t> costs_with_temporaries(const ShapedGraph& shaped) {
  constexpr int64_t kLongWait = kSectionCost / kTemporaryCost;
  const FlatGraph& graph = shaped.graph;
  const bool is_cut = is_long(graph);
  std::vector<int64_t> costs;
  std::vector<int64_t> waits_since;
  std::vector<bool> is_stored(graph.nodes.size());
  int64_t now = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    costs.push_back(graph[id].op == Op::node ? kTemporaryCost : instruction_cost(graph[id]));
    waits_since.push_back(now += costs[id]);
    for (size_t i = 0; is_cut && i < data_operand_count(shaped, id); ++i) {
      const NodeId arg = graph[id].args[i];
      if (now - std::exchange(waits_since[arg], now) < kLongWait || !is_stored_across(shaped, arg))
        continue;
      costs[id] += std::max(kTemporaryCost, instruction_cost(graph[arg]));
      if (!is_stored[arg]) costs[arg] += kTemporaryCost;
      is_stored[arg] = true;
    }
  }
  return costs;
}

/// Each node just before its first user. The operand with the longest chain behind it comes first.
std::vector<NodeId> depth_first_order(const FlatGraph& graph) {
  std::vector<int> heights(graph.nodes.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId arg : graph[id].args) heights[id] = std::max(heights[id], heights[arg] + 1);
  }
  std::vector<NodeId> order;
  std::vector<bool> is_ordered(graph.nodes.size());
  for (const GraphOutput& output : graph.outputs) {
    if (is_ordered[output.value]) continue;
    for (std::vector<NodeId> path = {output.value}; !path.empty();) {
      NodeId next = -1;
      for (const NodeId arg : graph[path.back()].args) {
        if (!is_ordered[arg] && (next < 0 || heights[arg] > heights[next])) next = arg;
      }
      if (next >= 0) {
        path.push_back(next);
        continue;
      }
      is_ordered[path.back()] = true;
      order.push_back(path.back());
      path.pop_back();
    }
  }
  return order;
}

double most_waiting_bytes(const ShapedGraph& shaped, const std::vector<NodeId>& order) {
  const auto bytes_of = [&](NodeId id) {
    return is_stored_across(shaped, id) ? static_cast<double>(element_count(shaped.shapes[id])) *
                                              size_of(shaped.graph[id].dtype)
                                        : 0;
  };
  std::vector<bool> waits(shaped.graph.nodes.size());
  double bytes = 0;
  double most = 0;
  for (size_t place = order.size(); place-- > 0;) {
    const NodeId id = order[place];
    if (waits[id]) bytes -= bytes_of(id);
    for (const NodeId arg : shaped.graph[id].args) {
      if (!waits[arg]) bytes += bytes_of(arg);
      waits[arg] = true;
    }
    most = std::max(most, bytes);
  }
  return most;
}

ShapedGraph reordered(const ShapedGraph& shaped, const std::vector<NodeId>& order) {
  ShapedGraph result = {shaped.graph, {}};
  result.graph.nodes.clear();
  std::vector<NodeId> moved(shaped.graph.nodes.size());
  for (const NodeId id : order) {
    moved[id] = result.graph.size();
    for (NodeId& arg : result.graph.nodes.emplace_back(shaped.graph[id]).args) arg = moved[arg];
    result.shapes.push_back(shaped.shapes[id]);
  }
  for (GraphOutput& output : result.graph.outputs) output.value = moved[output.value];
  return result;
}

}  // namespace

bool is_stored_across(const ShapedGraph& shaped, NodeId id) {
  return shaped.graph[id].op == Op::node || data_operand_count(shaped, id) > 0;
}

std::vector<int> sections_of(const ShapedGraph& shaped) {
  const FlatGraph& graph = shaped.graph;
  const std::vector<int64_t> costs = costs_with_temporaries(shaped);
  std::vector<int> sections;
  std::vector<int> passes(graph.nodes.size());
  int section = 0;
  int64_t cost = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const int own_pass = is_reduction(graph[id].op) && group_size(shaped, id) > 1 ? 1 : 0;
    for (size_t i = 0; i < data_operand_count(shaped, id); ++i) {
      const NodeId arg = graph[id].args[i];
      if (sections[arg] == section) passes[id] = std::max(passes[id], passes[arg]);
    }
    if (cost >= kSectionCost || passes[id] + own_pass > kMostPasses) {
      ++section;
      cost = passes[id] = 0;
    }
    sections.push_back(section);
    passes[id] += own_pass;
    cost += costs[id];
  }
  return sections;
}

ShapedGraph in_thriftier_order(ShapedGraph shaped) {
  if (!is_long(shaped.graph)) return shaped;
  std::vector<NodeId> written(shaped.graph.nodes.size());
  std::iota(written.begin(), written.end(), 0);
  const std::vector<NodeId> order = depth_first_order(shaped.graph);
  if (most_waiting_bytes(shaped, order) >= most_waiting_bytes(shaped, written)) return shaped;
  return reordered(shaped, order);
}

}  // namespace tiledag::detail
