#include <tiledag/nodes/gumbel_softmax/node.h>

#include <array>
#include <cmath>

#include <tiledag/base/fail.h>
#include <tiledag/dag/formulas/functions.h>
#include <tiledag/dag/formulas/value_access.h>
#include <tiledag/dag/ir/formula_node.h>
#include <tiledag/dag/ir/var_rules.h>
#include <tiledag/dag/math/functions.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/shapes/axis_set.h>

namespace tiledag::detail {
namespace gumbel {
namespace {

using numerics::Expr;

enum OperandNumber : uint8_t { kX, kTau, kSeed, kOffset, kNoise };
enum AttributeNumber : uint8_t { kAxis, kHard };
enum ResultNumber : uint8_t { kY, kSoft };

/// -log(-log(u)), where u is what `uniform` makes of these bits. Releases may not change it. So it
/// is computed in f32 for every dtype, since only f32 math has the same bits everywhere, and its
/// logarithms are spelled out, so that fast math leaves them alone.
Expr noise_of(Expr bits, DType dtype) {
  // The leading bits as the fraction of a float in [1, 2), less 1, plus half a unit. It is exact.
  const Expr above_one = bitcast(bits >> (32 - numerics::kMantissaBits) | 0x3F80'0000, DType::f32);
  const Expr u = above_one - (1 - 0x1p-24);
  return cast(-log_of_normal(-log_of_normal(u)), dtype);
}

Expr expr_of(const Value& value) {
  Builder& builder = builder_of({value});
  return {builder, ValueAccess::node(builder, value)};
}

/// An iota, or a reduction that keeps its axes.
Expr along(Op op, Expr value, const Dims& axes) {
  Builder& builder = value.builder();
  return {builder,
          builder.apply(op, {value.id()}, 0, AxisSet::of(axes, builder.graph().name).bits)};
}

/// The noise that is given, or else that of each element's row-major index along `axes`.
Expr noise_for(std::span<const Value> operands, const Dims& axes) {
  if (operands.size() > kNoise) return expr_of(operands[kNoise]);
  const Expr x = expr_of(operands[kX]);
  const Expr number = expr_of(operands[kOffset]) + wrap_cast(along(Op::iota, x, axes), DType::u64);
  const NodeId bits =
      x.builder().apply(Op::random_bits, {expr_of(operands[kSeed]).id(), number.id()});
  return noise_of({x.builder(), bits}, x.dtype());
}

/// Up to this, 1 / tau is one normal number, and exp(-largest / tau) is 0.
double most_plain_tau(DType dtype) { return dtype == DType::f32 ? 0x1p100 : 0x1p1000; }

/// Two numbers whose product is 1 / tau. Each is finite and above 0 for any positive f64. A tau
/// that no check could see, and that is not positive and finite, makes the second NaN.
std::array<Expr, 2> inverse_factors(Expr tau, DType dtype) {
  const double most = most_plain_tau(dtype);
  const auto inverse = [&](Expr x) {
    return 1 / cast(numerics::clamped(x, 1 / most, most), dtype);
  };
  const Expr is_tiny = tau < 1 / most;
  const Expr excess = select(is_tiny, tau * most, tau * (1 / most));
  const Expr rest = select((tau > 0) & (tau < INFINITY), inverse(excess), NAN);
  return {inverse(tau), select_rare(is_tiny | ~(tau <= most), rest, 1)};
}

/// It has no kernels of its own: its formula is planned like any other.
class GumbelSoftmaxNode : public FormulaNode {
 public:
  GumbelSoftmaxNode()
      : FormulaNode({.name = "gumbel_softmax",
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

  std::vector<Value> formula(std::span<const Dims> attributes,
                             std::span<const Value> operands) const override {
    Builder& builder = builder_of({operands[kX]});
    // Rank 0 is one row of one element.
    const Dims axis = operands[kX].ndim() == 0 ? Dims() : attributes[kAxis];
    const Expr x = expr_of(operands[kX]);
    const Expr tau = expr_of(operands[kTau]);
    const Expr noise = noise_for(operands, {});

    // The noise is added to x - max(x), so that large logits do not swallow it. Under a huge tau, a
    // difference that overflows would still have a weight, so all is first scaled by a quarter.
    const auto [first, rest] = inverse_factors(tau, x.dtype());
    const Expr is_huge = tau > most_plain_tau(x.dtype());
    const Expr scale = select(is_huge, first.like(0.25), 1);
    const Expr second = select(is_huge, rest * 4, rest);
    const Expr score = fma(noise, scale, fma(x, scale, along(Op::reduce_max, x, axis) * -scale));
    const Expr peak = along(Op::reduce_max, score, axis);

    // abs changes nothing, but shows that exp needs no code for an overflow.
    const Expr weight = numerics::emit(Op::exp, {(score - peak) * abs(first) * abs(second)});
    const Value soft = value_of(builder, (weight * (1 / along(Op::reduce_sum, weight, axis))).id());
    if (attributes[kHard][0] == 0) return {soft, soft};

    const Expr place = along(Op::iota, x, axis);
    const Expr winner = along(Op::reduce_min, select(score == peak, place, INT64_MAX), axis);
    // It is NaN wherever the soft row is.
    const Expr zero = (peak - peak) * second;  // NOLINT(misc-redundant-expression)
    return {value_of(builder, select(place == winner, zero + 1, zero).id()), soft};
  }

  // Each item starts the stream anew, so the node is given that noise.
  std::vector<Value> for_batch(const NodeSite& item,
                               std::span<const Value> operands) const override {
    const auto rank = std::ssize(item.shapes[kX]);
    if (rank == 0) return {};
    Dims of_item;
    for (int64_t axis = 1; axis <= rank; ++axis) of_item.push_back(axis);
    const Expr noise = noise_for(operands, of_item);
    std::vector<Value> with_noise(operands.begin(), operands.begin() + kNoise);
    with_noise.push_back(value_of(noise.builder(), noise.id()));
    const int64_t axis = item.attributes[kAxis][0];
    return apply_node(*this, {Dims{axis < 0 ? axis : axis + 1}, item.attributes[kHard]},
                      with_noise);
  }

  NodeCuts cuts(const NodeSite& site) const override {
    const Dims& shape = site.shapes[kX];
    const bool draws = site.shapes.size() <= kNoise;
    NodeCuts cuts;
    if (draws) cuts.stream_offset = kOffset;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (axis != (site.attributes[kAxis][0] + std::ssize(shape)) % std::ssize(shape)) {
        cuts.axes.push_back({axis, std::vector<int>(site.shapes.size(), -1)});
        cuts.axes.back().of_operands[kX] = axis;
        if (!draws) cuts.axes.back().of_operands[kNoise] = axis;
      }
      // A block draws one run of the stream, so no later axis may be cut.
      if (draws && shape[axis] != 1) break;
    }
    return cuts;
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
