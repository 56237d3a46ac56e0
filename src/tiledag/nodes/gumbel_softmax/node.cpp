#include <tiledag/nodes/gumbel_softmax/node.h>

#include <utility>

#include <tiledag/dag/ir/formula_node.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/nodes/gumbel_softmax/formulas.h>
#include <tiledag/nodes/gumbel_softmax/reference.h>
#include <tiledag/ops/framework/define.h>

namespace tiledag::detail {
namespace gumbel {
namespace {

constexpr NodePlanners kGumbelSoftmaxPlanners = {with_llvm(plan_gumbel_softmax_on_cpu),
                                                 plan_gumbel_softmax_on_cuda};

class GumbelSoftmaxNode : public NodeDefinition {
 public:
  GumbelSoftmaxNode()
      : NodeDefinition({.name = "gumbel_softmax",
                        .planners = &kGumbelSoftmaxPlanners,
                        .operands = {{"x"},
                                     {"tau", NodeOperandKind::number},
                                     {"seed", NodeOperandKind::number},
                                     {"offset", NodeOperandKind::number},
                                     {"noise"}},
                        .results = {{"y"}, {"soft"}},
                        .attributes = {{"axis", Dims{-1}, true}, {"hard", Dims{0}, true}},
                        .optional_operands = 1,
                        .keeps_memory_order = true}) {}

  std::vector<DType> result_dtypes(std::string_view who, const NodeAttributes& /*attributes*/,
                                   std::span<const DType> operands) const override {
    const DType dtype = operands[kX] == DType::f64 ? DType::f64 : DType::f32;
    const DType wanted[] = {dtype, DType::f64, DType::u64, DType::u64, dtype};
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i] == wanted[i]) continue;
      fail("{}: the node takes {} as {}, but was given {}", who, signature.operands[i].name,
           name_of(wanted[i]), name_of(operands[i]));
    }
    return {dtype, dtype};
  }

  std::vector<Dims> result_shapes(const NodeSite& site) const override {
    const Dims& shape = site.shapes[kX];
    const auto rank = static_cast<int64_t>(std::max<size_t>(shape.size(), 1));
    if (const int64_t axis = site.attributes[kAxis][0]; axis < -rank || axis >= rank) {
      fail("{}: axis must be inside [{}, {}] for x {}, but is {}", site.who, -rank, rank - 1,
           site.describe(kX), axis);
    }
    if (site.shapes.size() > kNoise && site.shapes[kNoise] != shape) {
      fail("{}: noise must broadcast to x {}, but is {}", site.who, site.describe(kX),
           site.describe(kNoise));
    }
    const NumberRule rule = positive_and_finite("tau");
    if (const std::optional<Scalar> tau = site.numbers[kTau]; tau && !rule.holds(*tau))
      fail("{}: tau must be {}, but is {}", site.who, rule.words, format_scalar(*tau));
    return {shape};
  }

  void reference(const NodeSite& site, std::span<const Elements> operands,
                 std::span<Elements> results) const override {
    evaluate_plainly(site, operands, results);
  }

  NodeCuts cuts(const NodeSite& site) const override {
    const Dims& shape = site.shapes[kX];
    const bool draws = site.shapes.size() <= kNoise;
    NodeCuts cuts;
    if (draws) cuts.stream_offset = kOffset;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (std::cmp_not_equal(axis, axis_of(site))) {
        cuts.axes.push_back({axis, std::vector<int>(site.shapes.size(), -1)});
        cuts.axes.back().of_operands[kX] = axis;
        if (!draws) cuts.axes.back().of_operands[kNoise] = axis;
      }
      // A block draws one run of the stream, so no later axis may be cut.
      if (draws && shape[axis] != 1) break;
    }
    return cuts;
  }

  double operation_count(const NodeSite& site) const override {
    // A quarter of Philox and two logarithms; then exp, and the passes around it.
    constexpr double kOfNoise = 55;
    constexpr double kOfSoftmax = 25;
    return static_cast<double>(element_count(site.shapes[kX])) *
           (kOfSoftmax + (site.shapes.size() > kNoise ? 0 : kOfNoise));
  }

  // Both results have the gradient of the soft one.
  std::vector<std::optional<Value>> gradient(const NodeAttributes& attributes,
                                             std::span<const Value> operands, size_t /*result*/,
                                             const Value& result_gradient) const override {
    const Value y = apply_node(*this, attributes, operands)[kSoft];
    const Value dx = softmax_gradient(result_gradient, y, operands[kTau], attributes[kAxis]);
    // log(y) is score / tau, but for a term of each row, over which dx sums to 0.
    const Value dtau = -sum(dx * log(select(y > 0, y, 1)));
    return {dx, dtau, std::nullopt, std::nullopt, dx};
  }
};

/// A sum that keeps its axis, which the call may give.
class SumAlongNode : public FormulaNode {
 public:
  SumAlongNode()
      : FormulaNode({.name = "sum_along",
                     .operands = {{"x"}},
                     .results = {{"sum"}},
                     .attributes = {{"axis", Dims{-1}}},
                     .keeps_memory_order = true}) {}

  std::vector<DType> result_dtypes(std::string_view /*who*/, const NodeAttributes& /*attributes*/,
                                   std::span<const DType> operands) const override {
    return {operands[0]};
  }
  std::vector<Value> formula(std::span<const Dims> attributes,
                             std::span<const Value> operands) const override {
    return {sum(operands[0], attributes[0], true)};
  }
};

}  // namespace

size_t axis_of(const NodeSite& site) {
  const int64_t axis = site.attributes[kAxis][0];
  return axis < 0 ? axis + site.shapes[kX].size() : axis;
}

Value broadcast_with(const Value& value, const Value& like) {
  Builder& builder = builder_of({value, like});
  return value_of(builder, builder.apply(Op::broadcast, {ValueAccess::node(builder, value),
                                                         ValueAccess::node(builder, like)}));
}

Value softmax_gradient(const Value& dout, const Value& y, const Value& tau,
                       const std::optional<Dims>& axis) {
  Builder& builder = builder_of({y});
  const Value products = dout * y;
  const Value total =
      axis ? sum(products, *axis, true) : apply_node(sum_along_node(), {axis}, {&products, 1})[0];
  const auto [first, second] =
      inverse_factors({builder, operand_node(builder, tau, DType::f64)}, y.dtype());
  return y * (dout - total) * value_of(builder, first.id()) * value_of(builder, second.id());
}

}  // namespace gumbel

const NodeDefinition& gumbel_softmax_node() {
  static const auto* const node = new gumbel::GumbelSoftmaxNode;
  return *node;
}

const NodeDefinition& sum_along_node() {
  static const auto* const node = new gumbel::SumAlongNode;
  return *node;
}

}  // namespace tiledag::detail
