#include <algorithm>
#include <bit>
#include <utility>

#include <tiledag/dag/lowering/arithmetic.h>
#include <tiledag/dag/math/series.h>
#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail::numerics {
namespace {

Expr min_max_with_constant(Op op, Expr x, Expr bound) {
  const uint64_t bits = *bound.known_bits();
  if (is_nan_bits(bits, x.dtype())) return x + bound;
  // A zero bound must also replace the other zero, if that is on its wrong side.
  if (op == Op::max) return bits == 0 ? select(x <= bound, bound, x) : at_least(x, bound);
  return bits == format_of(x.dtype()).sign_bit() ? select(x >= bound, bound, x) : at_most(x, bound);
}

/// Whether a shift's count is plainly inside [0, width).
bool is_valid_count(Expr count) {
  const auto is_small = [&](NodeId id) {
    const std::optional<uint64_t> bits = Expr(count.builder(), id).known_bits();
    return bits && *bits < static_cast<uint64_t>(bits_of(count.dtype()));
  };
  const Node node = count.node();
  if (node.op == Op::bit_and) return is_small(node.args[0]) || is_small(node.args[1]);
  return is_small(count.id());
}

}  // namespace

Expr lower_round(Expr x, Round::Mode mode) {
  if (mode == Round::ROUND) {
    // Adding a whole half would carry the float below 0.5 up to 1.
    const Expr under_half = x.constant_bits(x.dtype(), convert(0.5, x.dtype()) - 1);
    return round(x + flip_sign(under_half, sign_bit(x)), Round::TRUNC);
  }
  if (mode == Round::ODD) {
    const Expr below = round(x, Round::FLOOR);
    return select(below == x, x, fma(round(below * 0.5, Round::FLOOR), 2, 1));
  }
  return round(x, mode == Round::NONE ? Round::RINT : mode);
}

Expr lower_min_max(Op op, Expr a, Expr b) {
  if (a.known_bits()) std::swap(a, b);
  if (b.known_bits()) return min_max_with_constant(op, a, b);
  // The two orders differ only for zeros and NaN, where one gives a and the other b. Merging their
  // bits then gives -0, or a NaN.
  const auto pick = op == Op::min ? at_most : at_least;
  const Expr first = as_unsigned(pick(a, b));
  const Expr second = as_unsigned(pick(b, a));
  const Expr merged = bitcast(first | second, a.dtype());
  // Subtracting the difference, which is -0 for unlike zeros and +0 for equal bits, gives +0.
  return op == Op::min ? merged : merged - bitcast(first ^ second, a.dtype());
}

// These are the instructions that ptxas gives an IEEE reciprocal, for which they are therefore
// enough. It puts a test of the range, a branch and a call around them.
std::optional<Expr> invert_by_estimate(Expr a, Expr b, Range range_of_b) {
  const std::optional<uint64_t> bits = a.known_bits();
  const float dividend = bits ? std::bit_cast<float>(static_cast<uint32_t>(*bits)) : 0;
  const bool is_power_of_two =
      std::isnormal(dividend) && (*bits & format_of(DType::f32).mantissa_mask()) == 0;
  if (!is_power_of_two || b.known_bits()) return std::nullopt;

  // Either scaling goes up, so it rounds nothing.
  const float size = std::abs(dividend);
  const Expr divisor = size < 1 ? b * (1 / dividend) : b;
  const Expr estimate = estimate_reciprocal(divisor);
  const Expr error = fma(-divisor, estimate, 1);
  const Expr inverse = fma(estimate, error, estimate);
  const Expr quotient = size < 1 || dividend == 1 ? inverse : inverse * a;
  if (std::max(range_of_b.low, -range_of_b.high) >= 0x1p-125 &&
      std::max(-range_of_b.low, range_of_b.high) <= 0x1p125 * std::min(size, 1.0F)) {
    return quotient;
  }
  // Unless the divisor and the estimate are normal, the error is 1, infinite or NaN.
  return select_rare(~(abs(error) < 0.5), a / b, quotient);
}

// With a correctly rounded reciprocal, one correction rounds the quotient correctly too
// (Markstein). A divisor that has no normal estimate, or an overflow, makes the quotient 0 or NaN.
Expr divide_by_estimate(Expr a, Expr b) {
  Expr inverse = 1 / b;
  if (!b.known_bits()) {
    const Expr estimate = estimate_reciprocal(b);
    inverse = fma(estimate, fma(-b, estimate, 1), estimate);
  } else if (!std::isnormal(std::bit_cast<float>(static_cast<uint32_t>(*inverse.known_bits())))) {
    return a / b;
  }
  const Expr rough = a * inverse;
  const Expr quotient = fma(fma(-b, rough, a), inverse, rough);
  // A dividend of zero is not so rare, and the hardware's division is slow for it.
  const Expr unusual = select_rare((a != 0) | (rough != 0), a / b, rough);
  // Below these, the remainder or the quotient would lose digits.
  return select_rare(~((abs(a) >= 0x1p-100) & (abs(quotient) >= 0x1p-125)), unusual, quotient);
}

Expr add_to_odd(Expr a, Expr b) {
  const Expr sum = a + b;
  const Expr b_part = sum - a;
  const Expr error = (a - (sum - b_part)) + (b - b_part);
  const Expr bits = as_signed(sum);
  const Expr toward_zero = select((bits ^ as_signed(error)) < 0, bits - 1, bits);
  // The error of an infinite sum is NaN, which fails this test.
  return bitcast(select(abs(error) > 0, toward_zero | 1, bits), a.dtype());
}

Expr lower_division(Op op, Expr a, Expr b) {
  const bool has_sign = is_signed(a.dtype());
  if (const std::optional<uint64_t> divisor = b.known_bits()) {
    const bool is_minus_one = has_sign && *divisor == all_ones(a.dtype());
    if (is_minus_one && op == Op::div) return -a;
    return *divisor == 0 || is_minus_one ? a & 0 : emit(op, {a, b});
  }
  const Expr may_trap = has_sign ? as_unsigned(b + 1) <= 1 : b == 0;
  const Expr result = emit(op, {a, select(may_trap, 1, b)});
  if (op == Op::rem) return result;
  return select(may_trap, has_sign ? -a & b : b, result);
}

Expr lower_shift(Op op, Expr a, Expr count) {
  if (is_valid_count(count)) return emit(op, {a, count});
  const int last = bits_of(a.dtype()) - 1;
  if (op == Op::shr && is_signed(a.dtype())) return a >> as_signed(min(as_unsigned(count), last));
  return select(as_unsigned(count) <= last, emit(op, {a, count & last}), 0);
}

Expr compare_booleans(Expr a, Expr b, Cmp::Mode mode) {
  switch (mode) {
    case Cmp::LT: return ~a & b;
    case Cmp::GT: return a & ~b;
    case Cmp::EQ: return ~(a ^ b);
    case Cmp::LE: return ~a | b;
    case Cmp::GE: return a | ~b;
    default: return a ^ b;
  }
}

}  // namespace tiledag::detail::numerics
