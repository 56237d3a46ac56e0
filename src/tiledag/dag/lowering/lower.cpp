// Sends each node to the definition that it needs.

#include <algorithm>

#include <tiledag/dag/ir/origins.h>
#include <tiledag/dag/lowering/arithmetic.h>
#include <tiledag/dag/lowering/casts.h>
#include <tiledag/dag/lowering/lower.h>
#include <tiledag/dag/lowering/short_nans.h>
#include <tiledag/dag/math/expand_math.h>

namespace tiledag::detail {
namespace numerics {
namespace {

class NodeLowering {
 public:
  NodeLowering(Builder& builder, const Node& node, NativeOps native, Ranges& ranges)
      : builder_(builder), node_(node), native_(native), ranges_(ranges) {}

  Expr result() const {
    if (primitive(node_.op).shape_rule != ShapeRule::elementwise) return unchanged();
    switch (node_.op) {
      case Op::select: return of_select();
      case Op::bitcast:
      case Op::wrap_cast: return unchanged();
      case Op::cast: return lower_cast(operand(0), node_.dtype, rounding(), native_);
      default: break;
    }
    const DType dtype = operand(0).dtype();
    if (dtype == DType::boolean) return of_booleans();
    if (is_integer(dtype)) return of_integers();
    return is_narrow_float(dtype) ? of_narrow_floats() : of_floats();
  }

 private:
  Expr unchanged() const { return {builder_, builder_.add(node_)}; }
  Expr operand(size_t i) const { return {builder_, node_.args[i]}; }
  Round::Mode rounding() const { return static_cast<Round::Mode>(node_.mode); }

  /// A compiler makes one instruction of a clamp, but not where the bound is a zero.
  Expr of_select() const {
    if (node_.dtype != DType::f32 || !native_.f32_min_max || native_.keeps_nan_payloads)
      return unchanged();
    const bool is_floor_of_minus_zero = extreme_of_clamp(builder_.graph(), node_) == Op::max &&
                                        operand(1).known_bits() == format_of(DType::f32).sign_bit();
    return is_floor_of_minus_zero ? max(operand(2), operand(1)) : unchanged();
  }

  Expr of_booleans() const {
    switch (node_.op) {
      case Op::max: return operand(0) | operand(1);
      case Op::min: return operand(0) & operand(1);
      case Op::compare:
        return compare_booleans(operand(0), operand(1), static_cast<Cmp::Mode>(node_.mode));
      default: return unchanged();
    }
  }

  Expr of_integers() const {
    switch (node_.op) {
      case Op::abs: return is_signed(node_.dtype) ? unchanged() : operand(0);
      case Op::fma: return operand(0) * operand(1) + operand(2);
      case Op::div:
      case Op::rem: return lower_division(node_.op, operand(0), operand(1));
      case Op::shl:
      case Op::shr: return lower_shift(node_.op, operand(0), operand(1));
      default: return unchanged();
    }
  }

  Expr of_floats() const {
    if (node_.op == Op::round) return lower_round(operand(0), rounding());
    if (node_.op == Op::div && node_.dtype == DType::f32 && native_.estimates) {
      if (const auto quotient = invert_by_estimate(operand(0), operand(1), ranges_.of(operand(1))))
        return *quotient;
      if (native_.shares_rare_branches) return divide_by_estimate(operand(0), operand(1));
    }
    if (node_.op != Op::min && node_.op != Op::max) return unchanged();
    const bool is_native = node_.dtype == DType::f32 ? native_.f32_min_max : native_.f64_min_max;
    return is_native ? unchanged() : lower_min_max(node_.op, operand(0), operand(1));
  }

  Expr of_narrow_floats() const {
    const uint64_t sign = format_of(operand(0).dtype()).sign_bit();
    if (node_.op == Op::neg) return flip_sign(operand(0), sign);
    if (node_.op == Op::abs) return bitcast(as_unsigned(operand(0)) & (sign - 1), node_.dtype);
    if (node_.op == Op::fma) return narrow_fma();

    // f32 has over twice the digits, so rounding to it first changes no sum, product, quotient or
    // square root.
    Node wide = node_;
    for (NodeId& arg : wide.args) arg = widen_to_f32({builder_, arg}, native_).id();
    if (node_.op != Op::compare) wide.dtype = DType::f32;
    const Expr result = NodeLowering(builder_, wide, native_, ranges_).result();
    return lower_cast(result, node_.dtype, Round::RINT, native_);
  }

  Expr narrow_fma() const {
    // The product must be exact, and that of two bf16 may leave the range of f32.
    const DType wide = node_.dtype == DType::bf16 ? DType::f64 : DType::f32;
    const auto widened = [&](size_t i) { return cast(widen_to_f32(operand(i), native_), wide); };
    const Expr sum = add_to_odd(widened(0) * widened(1), widened(2));
    return lower_cast(sum, node_.dtype, Round::RINT, native_);
  }

  Builder& builder_;
  Node node_;
  NativeOps native_;
  Ranges& ranges_;
};

bool rounds_to(const Node& node, DType dtype) {
  return node.op == Op::cast && node.dtype == dtype && node.mode == Round::RINT;
}

std::optional<Expr> lowered_by(ShortNans& short_nans, Builder& builder, const Node& node) {
  if (node.op != Op::cast) return std::nullopt;
  const Expr x(builder, node.args[0]);
  if (rounds_to(node, DType::bf16) && x.dtype() == DType::f32) return short_nans.to_bf16(x);
  if (rounds_to(node, DType::f32) && x.dtype() == DType::f64) return short_nans.number_to_f32(x);
  return std::nullopt;
}

}  // namespace
}  // namespace numerics

FlatGraph lower(const FlatGraph& graph, NativeOps native) {
  using namespace numerics;
  const bool follows_nans = native.keeps_nan_payloads && !native.round_to_bf16 &&
                            std::ranges::any_of(graph.nodes, [](const Node& node) {
                              return rounds_to(node, DType::bf16);
                            });
  ShortNans short_nans;
  Ranges ranges;
  FlatGraph lowered = rewrite(expand_math(graph, native), [&](Builder& builder, const Node& node) {
    const std::optional<Expr> known =
        follows_nans ? lowered_by(short_nans, builder, node) : std::nullopt;
    return (known ? *known : NodeLowering(builder, node, native, ranges).result()).id();
  });
  if (OriginRecorder* recorder = OriginRecorder::current()) recorder->lowered.push_back(lowered);
  return lowered;
}

}  // namespace tiledag::detail
