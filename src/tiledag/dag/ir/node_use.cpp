#include <tiledag/dag/ir/node_use.h>

#include <algorithm>

#include <tiledag/base/fail.h>
#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail {
namespace {

struct DetailOfUse : NodeDetail {
  NodeUse use;
};

void set_detail(Node& node, std::shared_ptr<const NodeDetail> detail) {
  node.immediate = std::hash<std::string>()(detail->text);
  node.detail = std::move(detail);
}

const NodeDetail& detail_of(const Node& node) {
  if (!node.detail) internal_error("a node has lost its attributes");
  return *node.detail;
}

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

void set_node_use(Node& node, const NodeUse& use) {
  if (use.attributes.size() != use.definition->signature.attributes.size())
    internal_error("a node was given the wrong number of attributes");
  std::string text = std::string(use.definition->signature.name) + attributes_text(use);
  set_detail(node, std::make_shared<DetailOfUse>(DetailOfUse{{std::move(text)}, use}));
}

const NodeUse& node_use(const Node& node) {
  return static_cast<const DetailOfUse&>(detail_of(node)).use;
}

std::optional<size_t> operand_ranked_alike(const Node& node) {
  const NodeDefinition::ResultRow& row = result_row(node);
  const bool keeps_order = node_use(node).definition->signature.keeps_memory_order;
  return !row.updates && row.slot == 0 && keeps_order ? 0 : row.updates;
}

void set_attribute_name(Node& node, std::string_view name) {
  set_detail(node, std::make_shared<NodeDetail>(NodeDetail{std::string(name)}));
}

const std::string& attribute_name(const Node& node) { return detail_of(node).text; }

std::string attributes_text(const NodeUse& use) {
  std::string text;
  for (size_t i = 0; i < use.attributes.size(); ++i) {
    if (!use.attributes[i]) continue;
    text += fmt::format(" {}={}", use.definition->signature.attributes[i].name,
                        to_string(*use.attributes[i]));
  }
  return text;
}

std::string node_subject(const FlatGraph& graph, const Node& node) {
  const std::string_view name = node_use(node).definition->signature.name;
  // An operator of the node's own family needs no second name.
  return graph.name.starts_with(name.substr(0, name.rfind('_')))
             ? graph.name
             : fmt::format("{}: {}", graph.name, name);
}

std::vector<DType> result_dtypes_of(const FlatGraph& graph, const Node& node) {
  const NodeUse& use = node_use(node);
  std::vector<DType> dtypes;
  for (const NodeId arg : node.args) dtypes.push_back(graph[arg].dtype);
  return checked_result_dtypes(*use.definition, node_subject(graph, node), use.attributes, dtypes);
}

void check_node_types(const FlatGraph& graph, const Node& node) {
  const std::vector<DType> dtypes = result_dtypes_of(graph, node);
  if (node.mode >= dtypes.size())
    fail("{}: there is no result {}", node_subject(graph, node), node.mode);
  if (dtypes[node.mode] == node.dtype) return;
  fail("{}: {} is {}, not {}", node_subject(graph, node), result_row(node).name,
       name_of(dtypes[node.mode]), name_of(node.dtype));
}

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

NodeSite node_site(const FlatGraph& graph, const std::vector<Dims>& shapes, const Node& node) {
  NodeSite site;
  site.who = node_subject(graph, node);
  site.fast_math = graph.fast_math;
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

}  // namespace tiledag::detail
