#include <tiledag/dag/ir/formula_node.h>

#include <tiledag/base/fail.h>
#include <tiledag/dag/formulas/value_access.h>
#include <tiledag/dag/gradients/gradient.h>
#include <tiledag/dag/shapes/layout.h>

namespace tiledag::detail {

/// Its operands are those of the forward node, after one given gradient for each order, the latest
/// first. Its last attribute, `of`, names a result, and then the operand that each order is by,
/// among those of the order before:
///
///   f_vjp(g, x, y) of=[0,1]        the gradient of y, where f's result 0 has the gradient g
///   f_vjp(h, g, x, y) of=[0,1,1]   the gradient of x, where that has the gradient h
class FormulaNode::Gradient final : public FormulaNode {
 public:
  explicit Gradient(const FormulaNode& forward)
      : FormulaNode(signature_for(forward), nullptr), forward_(forward) {}

  std::vector<DType> result_dtypes(std::string_view who, const NodeAttributes& attributes,
                                   std::span<const DType> operands) const override {
    const Dims of = attributes.back().value_or(Dims());
    const auto is_below = [](int64_t i, size_t count) { return static_cast<size_t>(i) < count; };
    bool is_valid = of.size() >= 2 && of.size() <= operands.size() &&
                    is_below(of[0], forward_.signature.results.size());
    for (size_t i = 1; is_valid && i < of.size(); ++i)
      is_valid = is_below(of[i], operands.size() - of.size() + i);
    if (!is_valid) fail("{}: of must name a result and operands, but is {}", who, to_string(of));
    checked_result_dtypes(forward_, who, {attributes.begin(), attributes.end() - 1},
                          operands.subspan(of.size() - 1));
    return {operands[1 + of.back()]};
  }

  std::vector<Dims> result_shapes(const NodeSite& site) const override {
    checked_result_shapes(forward_, forward_site(site));
    return FormulaNode::result_shapes(site);
  }

  std::vector<Value> formula(std::span<const Dims> attributes,
                             std::span<const Value> operands) const override {
    Builder& builder = builder_of({operands[0]});
    const Dims& of = attributes.back();
    NodeSite site = {
        builder.graph().name, {attributes.begin(), attributes.end() - 1}, {}, {}, {}, {}};
    for (const Value& operand : operands.subspan(of.size() - 1)) {
      site.dtypes.push_back(operand.dtype());
      site.shapes.push_back(filled_dims(operand.ndim(), 1));
    }
    FlatGraph graph = forward_.formula_graph(site);
    graph.outputs = {GraphOutput(graph.outputs[of[0]])};
    for (size_t i = 1; i < of.size(); ++i) {
      const std::vector<int> by = {static_cast<int>(of[i])};
      graph = FlatGraph(gradient_of(Graph(prune(std::move(graph))), {.inputs = by}).flat());
    }
    Args inputs;
    for (const GraphInput& input : graph.inputs)
      inputs.push_back(operand_node(builder, operands[inputs.size()], input.dtype));
    return {value_of(builder, splice(builder, graph, inputs)[graph.outputs[0].value])};
  }

 private:
  static Signature signature_for(const FormulaNode& forward) {
    Signature signature = {.name = forward.gradient_name_,
                           .operands = {{"operand"}},
                           .results = {{"gradient"}},
                           .attributes = forward.signature.attributes,
                           .repeats_last_operand = true};
    signature.attributes.push_back({"of"});
    return signature;
  }

  static NodeSite forward_site(NodeSite site) {
    const auto orders = std::ssize(site.attributes.back()) - 1;
    const auto drop_gradients = [&](auto&... lists) {
      (lists.erase(lists.begin(), lists.begin() + orders), ...);
    };
    drop_gradients(site.dtypes, site.shapes, site.shown_dtypes, site.numbers);
    site.attributes.pop_back();
    return site;
  }

  const FormulaNode& forward_;
};

FormulaNode::FormulaNode(Signature signature)
    : NodeDefinition(std::move(signature)),
      gradient_name_(std::string(this->signature.name) + "_vjp"),
      gradient_node_(std::make_unique<Gradient>(*this)) {}

FlatGraph FormulaNode::formula_graph(const NodeSite& site) const {
  Builder builder(site.who);
  builder.graph().fast_math = site.fast_math;
  std::vector<Value> operands;
  for (size_t i = 0; i < site.dtypes.size(); ++i) {
    const NodeId input = builder.input(site.dtypes[i], signature.operand_name(i));
    builder.ranks().declare(input, static_cast<int>(site.shapes[i].size()));
    operands.push_back(value_of(builder, input));
  }
  const std::vector<Value> results = formula(site.attributes, operands);
  const std::vector<DType> dtypes = result_dtypes_at(*this, site);
  if (results.size() != dtypes.size() || !builder.graph().rules.empty())
    internal_error("a node's formula must give each result, and state no rule");
  for (size_t i = 0; i < results.size(); ++i)
    builder.output(operand_node(builder, results[i], dtypes[i]));
  FlatGraph graph = std::move(builder).finish();
  for (Node& node : graph.nodes) {
    if (is_reduction(node.op) && Reduced{node.mode} == Reduced::keep)
      node.mode = static_cast<uint8_t>(Reduced::keep_or_identity);
  }
  return graph;
}

std::vector<Dims> FormulaNode::result_shapes(const NodeSite& site) const {
  const ShapedGraph shaped = infer_shapes(formula_graph(site), {site.shapes});
  std::vector<Dims> shapes(signature.slot_count());
  for (size_t i = 0; i < signature.results.size(); ++i)
    shapes[signature.results[i].slot] = shaped.shapes[shaped.graph.outputs[i].value];
  return shapes;
}

void FormulaNode::reference(const NodeSite& site, std::span<const Elements> operands,
                            std::span<Elements> results) const {
  std::ranges::move(interpret(formula_graph(site), operands), results.begin());
}

std::vector<std::optional<Value>> FormulaNode::gradient(const NodeAttributes& attributes,
                                                        std::span<const Value> operands,
                                                        size_t result,
                                                        const Value& result_gradient) const {
  std::vector<Value> given = {result_gradient};
  given.insert(given.end(), operands.begin(), operands.end());
  std::vector<std::optional<Value>> gradients(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!is_float(operands[i].dtype())) continue;
    NodeAttributes backward = attributes;
    if (&gradient_node() != this) backward.emplace_back(Dims{result});
    backward.back().value().push_back(static_cast<int64_t>(i));
    gradients[i] = apply_node(gradient_node(), std::move(backward), given)[0];
  }
  return gradients;
}

const FormulaNode* as_replaceable(const NodeDefinition& definition) {
  return definition.signature.checks_elements ? nullptr
                                              : dynamic_cast<const FormulaNode*>(&definition);
}

const NodeDefinition* find_node(std::span<const NodeDefinition* const> definitions,
                                std::string_view name) {
  for (const NodeDefinition* definition : definitions) {
    if (definition->signature.name == name) return definition;
    const auto* with_formula = dynamic_cast<const FormulaNode*>(definition);
    if (with_formula != nullptr && with_formula->gradient_node().signature.name == name)
      return &with_formula->gradient_node();
  }
  return nullptr;
}

}  // namespace tiledag::detail
