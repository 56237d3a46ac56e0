#pragma once

// What the passes over a graph need of its hand-written nodes.

#include <set>
#include <string>
#include <vector>

#include <tiledag/dag/ir/node.h>

namespace tiledag::detail {

/// Of an Op::node.
void set_node_use(Node& node, const NodeUse& use);

/// Of an Op::attribute.
void set_attribute_name(Node& node, std::string_view name);
const std::string& attribute_name(const Node& node);

/// Those that are fixed, as a graph file has them: " stride=[2,2]" for each.
std::string attributes_text(const NodeUse& use);

/// What a message about an Op::node begins with.
std::string node_subject(const FlatGraph& graph, const Node& node);

/// Throws Error unless an Op::node takes its operands, and has the dtype of its result.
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

/// Throws Error for operands that the node does not take.
Dims node_result_shape(const NodeDefinition& definition, const NodeSite& site);
std::vector<DType> node_result_dtypes(const NodeDefinition& definition, const NodeSite& site);

/// Runs a node's reference.
std::vector<Elements> reference_results(const NodeDefinition& definition, const NodeSite& site,
                                        std::span<const Elements> operands);

/// The value that `id` is a lossless cast of, else `id`.
NodeId before_widening(const FlatGraph& graph, NodeId id);

}  // namespace tiledag::detail
