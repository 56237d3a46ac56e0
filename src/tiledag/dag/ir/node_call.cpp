// A graph's hand-written nodes in one call: their attributes, sites and shapes.

#include <algorithm>
#include <set>

#include <tiledag/base/fail.h>
#include <tiledag/dag/ir/node_graph.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/shapes/layout.h>

namespace tiledag::detail {
namespace {

const CallAttribute* find_call_attribute(const CallAttributes& given, std::string_view name) {
  const auto found = std::ranges::find(given, name, &CallAttribute::name);
  return found == given.end() ? nullptr : &*found;
}

uint64_t attribute_bits(std::string_view who, std::string_view name, Scalar value, DType dtype) {
  if (!is_float(dtype) && !is_representable(value.bits(), value.dtype(), dtype))
    fail("{}: {} is {}, which cannot hold {}", who, name, name_of(dtype), format_scalar(value));
  return convert(value, dtype);
}

}  // namespace

std::set<std::string_view> open_attributes(const FlatGraph& graph) {
  std::set<std::string_view> names;
  for (const Node& node : graph.nodes) {
    if (node.op == Op::attribute) names.insert(attribute_name(node));
    if (node.op != Op::node) continue;
    const NodeUse& use = node_use(node);
    for (size_t i = 0; i < use.attributes.size(); ++i) {
      if (!use.attributes[i]) names.insert(use.definition->signature.attributes[i].name);
    }
  }
  return names;
}

void check_call_attributes(const FlatGraph& graph, const CallAttributes& given) {
  if (given.empty()) return;
  const std::set<std::string_view> names = open_attributes(graph);
  for (const CallAttribute& attribute : given) {
    if (find_call_attribute(given, attribute.name) != &attribute)
      fail("{}: the attribute {} is given twice", graph.name, attribute.name);
    if (names.contains(attribute.name)) continue;
    std::string known;
    for (const std::string_view name : names)
      known += fmt::format("{}{}", known.empty() ? "" : ", ", name);
    fail("{}: has no attribute '{}'; it takes {}", graph.name, attribute.name,
         known.empty() ? "none" : known);
  }
}

Node with_call_attributes(const FlatGraph& graph, Node node, const CallAttributes& given) {
  NodeUse use = node_use(node);
  const std::string who = node_subject(graph, node);
  for (size_t i = 0; i < use.attributes.size(); ++i) {
    if (use.attributes[i]) continue;
    const NodeDefinition::AttributeRow& row = use.definition->signature.attributes[i];
    const CallAttribute* found = find_call_attribute(given, row.name);
    if (found == nullptr && !row.fallback)
      fail("{}: the call must give the attribute {}", who, row.name);
    use.attributes[i] = found == nullptr ? *row.fallback : Dims();
    if (found == nullptr) continue;
    for (const Scalar value : found->values) {
      use.attributes[i]->push_back(
          static_cast<int64_t>(attribute_bits(who, row.name, value, DType::i64)));
    }
  }
  set_node_use(node, use);
  return node;
}

std::optional<uint64_t> given_number(const FlatGraph& graph, const Node& node,
                                     const CallAttributes& given) {
  const CallAttribute* found = find_call_attribute(given, attribute_name(node));
  if (found == nullptr) return std::nullopt;
  if (found->values.size() != 1) {
    fail("{}: {} is one number, but was given {}", graph.name, found->name, found->values.size());
  }
  return attribute_bits(graph.name, found->name, found->values[0], node.dtype);
}

NodeId before_widening(const FlatGraph& graph, NodeId id) {
  while (graph[id].op == Op::cast || graph[id].op == Op::wrap_cast) {
    if (!holds_all(graph[id].dtype, graph[graph[id].args[0]].dtype)) break;
    id = graph[id].args[0];
  }
  return id;
}

NodeSite node_site(const FlatGraph& graph, const std::vector<Dims>& shapes, const Node& node) {
  NodeSite site;
  site.who = node_subject(graph, node);
  for (const std::optional<Dims>& attribute : node_use(node).attributes)
    site.attributes.push_back(attribute.value());
  for (const NodeId arg : node.args) {
    site.dtypes.push_back(graph[arg].dtype);
    site.shapes.push_back(shapes[arg]);
    site.shown_dtypes.push_back(graph[before_widening(graph, arg)].dtype);
    std::optional<Scalar>& number = site.numbers.emplace_back();
    if (graph[arg].op == Op::constant || graph[arg].op == Op::given)
      number = to_scalar(graph[arg].immediate, graph[arg].dtype);
  }
  return site;
}

Dims node_result_shape(const NodeDefinition& definition, const NodeSite& site) {
  for (size_t i = 0; i < site.shapes.size(); ++i) {
    const NodeDefinition::OperandRow& row = definition.signature.operands[i];
    if (row.kind == NodeOperandKind::number && !site.shapes[i].empty())
      fail("{}: {} must be a number, but is {}", site.who, row.name, site.describe(i));
  }
  for (size_t i = 0; i < site.attributes.size(); ++i) {
    const NodeDefinition::AttributeRow& row = definition.signature.attributes[i];
    if (row.is_one_number && site.attributes[i].size() != 1)
      fail("{}: {} must be one number, but is {}", site.who, row.name,
           to_string(site.attributes[i]));
  }
  return definition.result_shape(site);
}

std::vector<DType> node_result_dtypes(const NodeDefinition& definition, const NodeSite& site) {
  return definition.result_dtypes(site.who, {site.attributes.begin(), site.attributes.end()},
                                  site.dtypes);
}

std::vector<Elements> reference_results(const NodeDefinition& definition, const NodeSite& site,
                                        std::span<const Elements> operands) {
  const Dims shape = definition.result_shape(site);
  const int64_t count = element_count(shape);
  std::vector<Elements> results;
  for (const DType dtype : node_result_dtypes(definition, site))
    results.push_back({dtype, shape, std::vector<uint64_t>(count)});
  if (count > 0) definition.reference(site, operands, results);
  return results;
}

}  // namespace tiledag::detail
