#include <tiledag/dag/ir/node.h>

#include <algorithm>

#include <tiledag/base/fail.h>
#include <tiledag/dag/formulas/value_access.h>
#include <tiledag/dag/ir/node_graph.h>
#include <tiledag/dag/shapes/layout.h>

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

std::vector<DType> checked_result_dtypes(const FlatGraph& graph, const Node& node) {
  const NodeUse& use = node_use(node);
  const NodeDefinition::Signature& signature = use.definition->signature;
  const size_t most = signature.operands.size();
  if (node.args.size() > most || node.args.size() + signature.optional_operands < most) {
    fail("{}: {} takes {} operands, but was given {}", graph.name, signature.name, most,
         node.args.size());
  }
  std::vector<DType> dtypes;
  for (const NodeId arg : node.args) dtypes.push_back(graph[arg].dtype);
  return use.definition->result_dtypes(node_subject(graph, node), use.attributes, dtypes);
}

}  // namespace

std::string NodeSite::describe(size_t operand) const {
  return describe_tensor(shown_dtypes[operand], shapes[operand]);
}

double NodeDefinition::operation_count(const NodeSite& site) const {
  return static_cast<double>(
      std::max(element_count(site.shapes[0]), element_count(result_shape(site))));
}

std::vector<std::optional<Value>> NodeDefinition::gradient(const NodeAttributes& /*attributes*/,
                                                           std::span<const Value> /*operands*/,
                                                           size_t /*result*/,
                                                           const Value& /*result_gradient*/) const {
  return {};
}

void set_node_use(Node& node, const NodeUse& use) {
  if (use.attributes.size() != use.definition->signature.attributes.size())
    internal_error("a node was given the wrong number of attributes");
  std::string text = std::string(use.definition->signature.name) + attributes_text(use);
  set_detail(node, std::make_shared<DetailOfUse>(DetailOfUse{{std::move(text)}, use}));
}

const NodeUse& node_use(const Node& node) {
  return static_cast<const DetailOfUse&>(detail_of(node)).use;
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

void check_node_types(const FlatGraph& graph, const Node& node) {
  const std::vector<DType> dtypes = checked_result_dtypes(graph, node);
  if (node.mode >= dtypes.size())
    fail("{}: there is no result {}", node_subject(graph, node), node.mode);
  if (dtypes[node.mode] == node.dtype) return;
  fail("{}: {} is {}, not {}", node_subject(graph, node),
       node_use(node).definition->signature.results[node.mode], name_of(dtypes[node.mode]),
       name_of(node.dtype));
}

std::vector<Value> apply_node(const NodeDefinition& definition, NodeAttributes attributes,
                              std::span<const Value> operands) {
  const auto traced = std::ranges::find_if(
      operands, [](const Value& operand) { return ValueAccess::builder(operand) != nullptr; });
  if (traced == operands.end())
    fail("{}: takes tensors, but was given only numbers", definition.signature.name);
  Builder& builder = *ValueAccess::builder(*traced);

  Node node = {.op = Op::node};
  set_node_use(node, {&definition, std::move(attributes)});
  for (const Value& operand : operands) node.args.push_back(ValueAccess::node(builder, operand));
  std::vector<Value> results;
  for (const DType dtype : checked_result_dtypes(builder.graph(), node)) {
    node.dtype = dtype;
    results.push_back(value_of(builder, builder.add(node)));
    ++node.mode;
  }
  return results;
}

Value number_from_call(const Value& context, std::string_view name, const Value& fallback) {
  Builder& builder = builder_of({context});
  const NodeId otherwise = ValueAccess::node(builder, fallback);
  Node node = {Op::attribute, builder.dtype(otherwise), {otherwise}};
  set_attribute_name(node, name);
  return ValueAccess::number(builder, builder.add(node));
}

}  // namespace tiledag::detail
