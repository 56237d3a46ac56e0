#pragma once

// How a graph holds one use of a hand-written node, and how a call fills its open attributes.
//
// Each result is an Op::node. Its mode is the result's number, and its detail holds the NodeUse.
// The results of one use have the same args and equal details:
//
//   %1: f32 = node max_pool.out %0 spatial_rank=[2] index_bits=[32]
//   %2: i32 = node max_pool.index %0 spatial_rank=[2] index_bits=[32]

#include <set>
#include <string>
#include <vector>

#include <tiledag/dag/ir/node.h>

namespace tiledag::detail {

struct NodeUse {
  const NodeDefinition* definition = nullptr;
  NodeAttributes attributes;
};

/// Of an Op::node. The use lives as long as any copy of the node.
void set_node_use(Node& node, const NodeUse& use);
const NodeUse& node_use(const Node& node);
inline const NodeDefinition::ResultRow& result_row(const Node& node) {
  return node_use(node).definition->signature.results[node.mode];
}
/// The operand whose rank a result has, if its signature says so.
std::optional<size_t> operand_ranked_alike(const Node& node);

/// Of an Op::attribute.
void set_attribute_name(Node& node, std::string_view name);
const std::string& attribute_name(const Node& node);

/// Those that are fixed, as a graph file has them: " stride=[2,2]" for each.
std::string attributes_text(const NodeUse& use);

/// What a message about an Op::node begins with.
std::string node_subject(const FlatGraph& graph, const Node& node);

/// Throws Error unless an Op::node takes its operands.
std::vector<DType> result_dtypes_of(const FlatGraph& graph, const Node& node);
/// The same, and unless it has the dtype of its result.
void check_node_types(const FlatGraph& graph, const Node& node);

/// The names of the attributes that a call may give.
std::set<std::string_view> open_attributes(const FlatGraph& graph);
/// Throws Error for an attribute that is given twice, or that nothing in the graph takes.
void check_call_attributes(const FlatGraph& graph, const CallAttributes& given);

/// An Op::node whose attributes are all fixed: the open ones as the call gives them.
Node with_call_attributes(const FlatGraph& graph, Node node, const CallAttributes& given);

/// The bits that the call gives an Op::attribute, if it does.
std::optional<uint64_t> given_number(const FlatGraph& graph, const Node& node,
                                     const CallAttributes& given);

/// Of an Op::node whose attributes are fixed. `shapes` are those of the graph's nodes.
NodeSite node_site(const FlatGraph& graph, const std::vector<Dims>& shapes, const Node& node);

}  // namespace tiledag::detail
