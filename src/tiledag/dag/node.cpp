#include <tiledag/dag/node.h>

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

#include <tiledag/dag/fail.h>
#include <tiledag/dag/layout.h>
#include <tiledag/dag/node_graph.h>
#include <tiledag/dag/value_access.h>

namespace tiledag::detail {
namespace {

/// Numbers things by their text, so that a Node can refer to one and still move between graphs.
template <class Thing>
class Interned {
 public:
  static Interned& table() {
    static auto* const only = new Interned;
    return *only;
  }

  uint64_t number_of(std::string text, const Thing& thing) {
    const std::lock_guard lock(mutex_);
    const auto [entry, is_new] = numbers_.try_emplace(std::move(text), things_.size());
    if (is_new) things_.push_back(thing);
    return entry->second;
  }

  const Thing& operator[](uint64_t number) {
    const std::lock_guard lock(mutex_);
    if (number >= things_.size()) internal_error("an immediate stands for nothing");
    return things_[number];
  }

 private:
  std::mutex mutex_;
  std::map<std::string, uint64_t> numbers_;
  std::deque<Thing> things_;
};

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

uint64_t node_immediate(const NodeUse& use) {
  if (use.attributes.size() != use.definition->signature.attributes.size())
    internal_error("a node was given the wrong number of attributes");
  return Interned<NodeUse>::table().number_of(
      std::string(use.definition->signature.name) + attributes_text(use), use);
}

const NodeUse& node_use(const Node& node) { return Interned<NodeUse>::table()[node.immediate]; }

uint64_t attribute_immediate(std::string_view name) {
  return Interned<std::string>::table().number_of(std::string(name), std::string(name));
}

const std::string& attribute_name(const Node& node) {
  return Interned<std::string>::table()[node.immediate];
}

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

  Node node = {.op = Op::node, .immediate = node_immediate({&definition, std::move(attributes)})};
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
  return ValueAccess::number(builder,
                             builder.apply(Op::attribute, {ValueAccess::node(builder, fallback)}, 0,
                                           attribute_immediate(name)));
}

}  // namespace tiledag::detail
