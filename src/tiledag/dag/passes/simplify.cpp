// Rewrites that hold for every input. There is no algebra on floats: x + 0, x * 0, x - x and the
// negation of a comparison all differ for -0, infinities or NaN.

#include <tiledag/dag/passes/simplify.h>

#include <optional>

#include <tiledag/dag/formulas/exact_compare.h>
#include <tiledag/dag/ir/builder.h>
#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail {
namespace {

class Simplifier {
 public:
  NodeId add(Builder& builder, const Node& node) {
    builder_ = &builder;
    return simplified(node);
  }

 private:
  NodeId simplified(const Node& node) {
    std::optional<NodeId> simpler;
    switch (node.op) {
      case Op::cast: simpler = simpler_cast(node); break;
      case Op::wrap_cast:
      case Op::bitcast: simpler = simpler_bit_conversion(node); break;
      case Op::compare: simpler = simpler_compare(node); break;
      case Op::select: simpler = simpler_select(node); break;
      case Op::neg:
      case Op::bit_not:
        if (operand(node, 0).op == node.op) simpler = operand(node, 0).args[0];
        break;
      case Op::div: simpler = product_for_quotient(node); break;
      default: simpler = without_neutral_operand(node); break;
    }
    return simpler ? *simpler : builder_->add(node);
  }

  Node operand(const Node& node, size_t i) const { return builder_->node(node.args[i]); }

  /// The value that `id` is a lossless cast of, else `id`.
  NodeId before_widening(NodeId id) const {
    const Node node = builder_->node(id);
    const bool is_lossless = (node.op == Op::cast || node.op == Op::wrap_cast) &&
                             holds_all(node.dtype, builder_->dtype(node.args[0]));
    return is_lossless ? node.args[0] : id;
  }

  /// The same value in `dtype`, if that takes no work.
  std::optional<NodeId> exactly_as(NodeId id, DType dtype) {
    const Node node = builder_->node(id);
    if (node.op == Op::constant && is_representable(node.immediate, node.dtype, dtype)) {
      return builder_->cast(id, dtype);
    }
    const NodeId source = before_widening(id);
    return builder_->dtype(source) == dtype ? std::optional(source) : std::nullopt;
  }

  NodeId cast(NodeId value, DType to, uint8_t mode) {
    return simplified({Op::cast, to, {value}, mode});
  }

  std::optional<NodeId> simpler_cast(const Node& node) {
    const NodeId value = node.args[0];
    if (builder_->dtype(value) == node.dtype) return value;
    if (const NodeId source = before_widening(value); source != value) {
      return cast(source, node.dtype, node.mode);
    }
    if (const Node source = builder_->node(value); source.op == Op::select) {
      const auto is_free = [&](NodeId arm) {
        const NodeId narrow = before_widening(arm);
        return builder_->node(arm).op == Op::constant ||
               (narrow != arm && holds_all(node.dtype, builder_->dtype(narrow)));
      };
      if (is_free(source.args[1]) && is_free(source.args[2])) {
        const NodeId a = cast(source.args[1], node.dtype, node.mode);
        const NodeId b = cast(source.args[2], node.dtype, node.mode);
        return simplified(
            {Op::select, node.dtype, {source.args[0], a, b}, source.mode, 0, source.origin});
      }
    }
    // One spelling for a cast that never rounds, so that equal values are numbered as one.
    if (holds_all(node.dtype, builder_->dtype(value))) return builder_->cast(value, node.dtype);
    return std::nullopt;
  }

  std::optional<NodeId> simpler_bit_conversion(Node node) {
    const Node source = operand(node, 0);
    if (source.dtype == node.dtype) return node.args[0];
    if (source.op != node.op || size_of(source.dtype) < size_of(node.dtype)) return std::nullopt;
    const DType original = builder_->dtype(source.args[0]);
    if (size_of(original) < size_of(node.dtype)) return std::nullopt;
    node.args = source.args;
    return simplified(node);
  }

  /// Compares a widened integer in its own dtype, where a vector has more lanes.
  std::optional<NodeId> simpler_compare(const Node& node) {
    for (const size_t side : {0, 1}) {
      const NodeId integer = before_widening(node.args[side]);
      const NodeId other = node.args[1 - side];
      const DType dtype = builder_->dtype(integer);
      if (integer == node.args[side] || !is_integer(dtype) || is_uniform(integer)) continue;
      const auto written = static_cast<Cmp::Mode>(node.mode);
      const Cmp::Mode relation = side == 0 ? written : mirrored(written);
      if (const std::optional<NodeId> narrow = exactly_as(other, dtype)) {
        return builder_->apply(Op::compare, {integer, *narrow}, relation);
      }
      if (is_uniform(other))
        return compare_integer_with_number(*builder_, relation, integer, other);
    }
    return std::nullopt;
  }

  // An operand may only be dropped if it has no shape to give.
  std::optional<NodeId> simpler_select(const Node& node) {
    const Node mask = operand(node, 0);
    if (mask.op == Op::bit_not && static_cast<Branch>(node.mode) == Branch::either) {
      return simplified({Op::select, node.dtype, {mask.args[0], node.args[2], node.args[1]}});
    }
    if (mask.op == Op::constant && is_uniform(node.args[mask.immediate != 0 ? 2 : 1])) {
      return node.args[mask.immediate != 0 ? 1 : 2];
    }
    if (node.args[1] == node.args[2] && is_uniform(node.args[0])) return node.args[1];
    return std::nullopt;
  }

  /// x / 2^k is x * 2^-k, where the dtype has both.
  std::optional<NodeId> product_for_quotient(const Node& node) {
    const Node divisor = operand(node, 1);
    if (!is_float(node.dtype) || divisor.op != Op::constant) return without_neutral_operand(node);
    const ExactNumber number = decode(divisor.immediate, node.dtype);
    const Scalar inverse = 1 / to_double(divisor.immediate, node.dtype);
    if (!std::has_single_bit(number.significand) ||
        decode(inverse.bits(), DType::f64).kind != ExactNumber::finite ||
        !is_representable(inverse.bits(), DType::f64, node.dtype)) {
      return std::nullopt;
    }
    return simplified(
        {Op::mul, node.dtype, {node.args[0], builder_->constant(node.dtype, inverse)}});
  }

  std::optional<NodeId> without_neutral_operand(const Node& node) {
    uint64_t neutral = 0;
    bool commutes = true;
    switch (node.op) {
      case Op::add: neutral = is_float(node.dtype) ? format_of(node.dtype).sign_bit() : 0; break;
      case Op::mul: neutral = convert(1, node.dtype); break;
      case Op::bit_and: neutral = all_ones(node.dtype); break;
      case Op::bit_or:
      case Op::bit_xor: break;
      case Op::div: neutral = convert(1, node.dtype); [[fallthrough]];
      case Op::sub:
      case Op::shl:
      case Op::shr: commutes = false; break;
      default: return std::nullopt;
    }
    const auto is_neutral = [&](size_t i) {
      return operand(node, i).op == Op::constant && operand(node, i).immediate == neutral;
    };
    if (is_neutral(1)) return node.args[0];
    if (commutes && is_neutral(0)) return node.args[1];
    return std::nullopt;
  }

  /// Whether a value comes from constants and Vars alone.
  bool is_uniform(NodeId id) {
    while (uniform_.size() <= static_cast<size_t>(id)) {
      const Node node = builder_->node(static_cast<NodeId>(uniform_.size()));
      bool uniform = node.op == Op::constant || node.op == Op::var ||
                     primitive(node.op).shape_rule == ShapeRule::elementwise;
      for (const NodeId arg : node.args) uniform = uniform && uniform_[arg];
      uniform_.push_back(uniform);
    }
    return uniform_[id];
  }

  Builder* builder_ = nullptr;
  std::vector<bool> uniform_;
};

}  // namespace

FlatGraph simplify(const FlatGraph& graph) {
  Simplifier simplifier;
  const RewriteRule rule = [&](Builder& builder, const Node& node) {
    return simplifier.add(builder, node);
  };
  // What a rule builds is not itself simplified until the second round.
  const FlatGraph once = rewrite(graph, rule);
  simplifier = {};
  return rewrite(once, rule);
}

}  // namespace tiledag::detail
