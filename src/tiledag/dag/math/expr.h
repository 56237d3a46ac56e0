#pragma once

// Formulas in which each operator is exactly one primitive. Unlike Value, an Expr is never promoted
// or widened, so a definition reads as the instructions that it costs.

#include <cstdint>
#include <initializer_list>
#include <optional>

#include <tiledag/dag/ir/builder.h>

namespace tiledag::detail::numerics {

/// A node, or a number. A number takes the dtype of the operand beside it: it is rounded to a
/// float, and wraps to an integer.
class Expr {
 public:
  Expr(Builder& builder, NodeId id) : builder_(&builder), id_(id) {}
  template <Element Number>
  Expr(Number number) : number_(number) {}

  bool is_number() const { return builder_ == nullptr; }
  Builder& builder() const { return *builder_; }
  NodeId id() const { return id_; }
  Node node() const { return builder_->node(id_); }
  DType dtype() const { return builder_->dtype(id_); }
  /// Its bits, if it is a constant node.
  std::optional<uint64_t> known_bits() const;

  /// A constant in this node's graph.
  Expr constant(DType dtype, Scalar number) const;
  Expr constant_bits(DType dtype, uint64_t bits) const;
  /// `other` as a node, of this node's dtype if it is a number.
  Expr like(Expr other) const;

 private:
  Builder* builder_ = nullptr;
  NodeId id_ = -1;
  Scalar number_;
};

/// A primitive whose operands share a dtype. At least one of them is a node.
Expr emit(Op op, std::initializer_list<Expr> operands, int mode = 0);

inline Expr operator-(Expr a) { return emit(Op::neg, {a}); }
inline Expr operator+(Expr a, Expr b) { return emit(Op::add, {a, b}); }
inline Expr operator-(Expr a, Expr b) { return emit(Op::sub, {a, b}); }
inline Expr operator*(Expr a, Expr b) { return emit(Op::mul, {a, b}); }
inline Expr operator/(Expr a, Expr b) { return emit(Op::div, {a, b}); }
inline Expr operator~(Expr a) { return emit(Op::bit_not, {a}); }
inline Expr operator&(Expr a, Expr b) { return emit(Op::bit_and, {a, b}); }
inline Expr operator|(Expr a, Expr b) { return emit(Op::bit_or, {a, b}); }
inline Expr operator^(Expr a, Expr b) { return emit(Op::bit_xor, {a, b}); }
inline Expr operator<<(Expr a, Expr count) { return emit(Op::shl, {a, count}); }
inline Expr operator>>(Expr a, Expr count) { return emit(Op::shr, {a, count}); }
inline Expr operator<(Expr a, Expr b) { return emit(Op::compare, {a, b}, Cmp::LT); }
inline Expr operator>(Expr a, Expr b) { return emit(Op::compare, {a, b}, Cmp::GT); }
inline Expr operator==(Expr a, Expr b) { return emit(Op::compare, {a, b}, Cmp::EQ); }
inline Expr operator<=(Expr a, Expr b) { return emit(Op::compare, {a, b}, Cmp::LE); }
inline Expr operator>=(Expr a, Expr b) { return emit(Op::compare, {a, b}, Cmp::GE); }
inline Expr operator!=(Expr a, Expr b) { return emit(Op::compare, {a, b}, Cmp::NE); }

inline Expr abs(Expr a) { return emit(Op::abs, {a}); }
inline Expr sqrt(Expr a) { return emit(Op::sqrt, {a}); }
inline Expr min(Expr a, Expr b) { return emit(Op::min, {a, b}); }
inline Expr max(Expr a, Expr b) { return emit(Op::max, {a, b}); }
inline Expr fma(Expr a, Expr b, Expr c) { return emit(Op::fma, {a, b, c}); }
inline Expr round(Expr a, Round::Mode mode) { return emit(Op::round, {a}, mode); }
inline Expr is_nan(Expr a) { return emit(Op::compare, {a, a}, Cmp::NE); }

/// At least one of `a` and `b` is a node.
Expr select(Expr mask, Expr a, Expr b, Branch hint = Branch::either);
/// The back ends skip what only `rare` needs, where no element's mask is true.
inline Expr select_rare(Expr mask, Expr rare, Expr usual) {
  return select(mask, rare, usual, Branch::rare);
}

/// Clamps that keep a NaN `x`, and ignore the signs of zeros. Each is one instruction on x86.
inline Expr at_least(Expr x, Expr bound) { return select(bound > x, bound, x); }
inline Expr at_most(Expr x, Expr bound) { return select(bound < x, bound, x); }

Expr cast(Expr a, DType to, Round::Mode mode = Round::RINT);
Expr wrap_cast(Expr a, DType to);
Expr bitcast(Expr a, DType to);
/// The same bits, as an integer of the same width.
Expr as_signed(Expr a);
Expr as_unsigned(Expr a);

/// Of a float: its sign bit alone, as an unsigned integer.
Expr sign_bit(Expr a);
/// `a`, negated where the unsigned integer `sign` holds a sign bit. It holds no other.
Expr flip_sign(Expr a, Expr sign);

}  // namespace tiledag::detail::numerics
