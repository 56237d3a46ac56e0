#include <algorithm>

#include <tiledag/base/fail.h>
#include <tiledag/dag/math/expr.h>
#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail::numerics {
namespace {

Expr first_node(std::initializer_list<Expr> operands) {
  const auto* found = std::ranges::find_if_not(operands, &Expr::is_number);
  if (found == operands.end()) internal_error("a formula applies a primitive to numbers alone");
  return *found;
}

}  // namespace

std::optional<uint64_t> Expr::known_bits() const {
  if (node().op != Op::constant) return std::nullopt;
  return node().immediate;
}

Expr Expr::constant(DType dtype, Scalar number) const {
  const bool wraps = is_integer(dtype) && !is_float(number.dtype());
  return constant_bits(dtype, wraps ? number.bits() : convert(number, dtype));
}

Expr Expr::constant_bits(DType dtype, uint64_t bits) const {
  return {*builder_, builder_->constant_bits(dtype, bits & all_ones(dtype))};
}

Expr Expr::like(Expr other) const {
  return other.is_number() ? constant(dtype(), other.number_) : other;
}

Expr emit(Op op, std::initializer_list<Expr> operands, int mode) {
  const Expr model = first_node(operands);
  Args args;
  for (const Expr& operand : operands) args.push_back(model.like(operand).id());
  return {model.builder(), model.builder().apply(op, args, mode)};
}

Expr select(Expr mask, Expr a, Expr b, Branch hint) {
  const Expr model = first_node({a, b});
  return emit(Op::select, {mask, model.like(a), model.like(b)}, static_cast<int>(hint));
}

Expr cast(Expr a, DType to, Round::Mode mode) {
  return {a.builder(), a.builder().cast(a.id(), to, mode)};
}

Expr wrap_cast(Expr a, DType to) { return {a.builder(), a.builder().wrap_cast(a.id(), to)}; }

Expr bitcast(Expr a, DType to) {
  const Node node = a.node();
  const NodeId source = node.op == Op::bitcast ? node.args[0] : a.id();
  return {a.builder(), a.builder().bitcast(source, to)};
}

Expr as_signed(Expr a) { return bitcast(a, integer_dtype(bits_of(a.dtype()), true)); }
Expr as_unsigned(Expr a) { return bitcast(a, integer_dtype(bits_of(a.dtype()), false)); }

Expr sign_bit(Expr a) { return as_unsigned(a) & format_of(a.dtype()).sign_bit(); }
Expr flip_sign(Expr a, Expr sign) { return bitcast(as_unsigned(a) ^ sign, a.dtype()); }

}  // namespace tiledag::detail::numerics
