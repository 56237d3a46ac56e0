// Interval arithmetic. Rounding keeps order, so the ends are rounded just as the values are.

#include <tiledag/dag/math/ranges.h>

#include <algorithm>
#include <bit>

#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail::numerics {
namespace {

Range negated_range(Range a) { return {-a.high, -a.low}; }

Range magnitude_range(Range a) {
  return {std::max({a.low, -a.high, 0.0F}), std::max(-a.low, a.high)};
}

/// a * b + c, with one rounding.
Range fused_range(Range a, Range b, Range c) {
  Range result = {INFINITY, -INFINITY};
  for (const float x : {a.low, a.high}) {
    for (const float y : {b.low, b.high}) {
      for (const float z : {c.low, c.high}) {
        // Beside the NaN of 0 * inf, the product is 0.
        const float corner = x == 0 || y == 0 ? z : std::fma(x, y, z);
        if (std::isnan(corner)) return {};
        result = {std::min(result.low, corner), std::max(result.high, corner)};
      }
    }
  }
  return result;
}

Range larger_range(Range a, Range b) { return {std::max(a.low, b.low), std::max(a.high, b.high)}; }
Range lesser_range(Range a, Range b) { return {std::min(a.low, b.low), std::min(a.high, b.high)}; }

/// A maximum that drops its axes may be broadcast against other elements than its own.
bool is_peak_of(const Node& peak, NodeId value) {
  const auto mode = static_cast<Reduced>(peak.mode);
  return peak.op == Op::reduce_max && peak.args[0] == value &&
         (mode == Reduced::keep || mode == Reduced::keep_or_identity);
}

}  // namespace

Range Ranges::of(Expr x) {
  const FlatGraph& graph = x.builder().graph();
  for (auto id = static_cast<NodeId>(ranges_.size()); id <= x.id(); ++id) {
    ranges_.push_back(graph[id].dtype == DType::f32 ? of_next(graph, graph[id]) : Range());
  }
  return ranges_[x.id()];
}

Range Ranges::of_next(const FlatGraph& graph, const Node& node) const {
  constexpr Range kOne = {1, 1};
  const auto operand = [&](size_t i) { return ranges_[node.args[i]]; };
  switch (node.op) {
    case Op::constant: {
      const auto value = std::bit_cast<float>(static_cast<uint32_t>(node.immediate));
      return std::isnan(value) ? Range() : Range{value, value};
    }
    case Op::neg: return negated_range(operand(0));
    case Op::abs: return magnitude_range(operand(0));
    case Op::add: return fused_range(operand(0), kOne, operand(1));
    case Op::sub:
      if (is_peak_of(graph[node.args[1]], node.args[0])) return {.high = 0};
      return fused_range(operand(0), kOne, negated_range(operand(1)));
    case Op::mul: return of_product(graph, node.args[0], node.args[1]);
    case Op::fma: return fused_range(operand(0), operand(1), operand(2));
    case Op::min: return lesser_range(operand(0), operand(1));
    case Op::max: return larger_range(operand(0), operand(1));
    case Op::select: {
      const Range a = operand(1);
      const Range b = operand(2);
      const std::optional<Op> extreme = extreme_of_clamp(graph, node);
      if (!extreme) return {std::min(a.low, b.low), std::max(a.high, b.high)};
      return extreme == Op::max ? larger_range(a, b) : lesser_range(a, b);
    }
    default: return {};
  }
}

Range Ranges::of_product(const FlatGraph& graph, NodeId a, NodeId b) const {
  constexpr Range kZero = {0, 0};
  if (a == b) return fused_range(magnitude_range(ranges_[a]), magnitude_range(ranges_[a]), kZero);
  // -x * x, and -0.5 * x * x.
  const Node& first = graph[a];
  const auto is_negative_times_b = [&](size_t i) {
    return first.op == Op::mul && first.args[i] == b && ranges_[first.args[1 - i]].high <= 0;
  };
  if ((first.op == Op::neg && first.args[0] == b) || is_negative_times_b(0) ||
      is_negative_times_b(1)) {
    return {.high = 0};
  }
  return fused_range(ranges_[a], ranges_[b], kZero);
}

std::optional<Op> extreme_of_clamp(const FlatGraph& graph, const Node& select) {
  const Node& mask = graph[select.args[0]];
  const Node& bound = graph[select.args[1]];
  // A bound that might be NaN would let all through.
  if (mask.op != Op::compare || bound.op != Op::constant ||
      is_nan_bits(bound.immediate, bound.dtype)) {
    return std::nullopt;
  }
  const bool is_as_arms = mask.args == Args{select.args[1], select.args[2]};
  if (!is_as_arms && mask.args != Args{select.args[2], select.args[1]}) return std::nullopt;
  if (mask.mode == (is_as_arms ? Cmp::GT : Cmp::LT)) return Op::max;
  if (mask.mode == (is_as_arms ? Cmp::LT : Cmp::GT)) return Op::min;
  return std::nullopt;
}

}  // namespace tiledag::detail::numerics
