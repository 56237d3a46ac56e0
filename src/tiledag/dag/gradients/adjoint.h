#pragma once

#include <optional>

#include <tiledag/dag/formulas/value.h>
#include <tiledag/dag/ir/primitive.h>

namespace tiledag::detail {

/// The gradient that has reached a node: in the node's shape, and in the dtype that it is computed
/// in. Where only branches not taken lead to the node it is 0, and stays 0 whatever slope follows.
/// A 0 in `value` could not say that, since 0 * inf is NaN.
struct Adjoint {
  /// Meaningless outside `taken`, unless is_zeroed.
  Value value;
  /// Broadcasts to the value's shape. Nothing means everywhere.
  std::optional<Value> taken = {};
  bool is_zeroed = true;

  /// With 0 outside `taken`.
  Value zeroed() const;
  Adjoint only_where(const Value& mask) const;
  /// Broadcast with `like`, then summed to its shape.
  Adjoint summed_to(const Value& like) const;
  Adjoint reshaped_like(const Value& like) const;
  Adjoint broadcast_with(const Value& like) const;

  friend Adjoint operator+(const Adjoint& a, const Adjoint& b);
};

/// A primitive whose second operand gives only a shape, such as Op::sum_to.
Value shaped_by(Op op, const Value& value, const Value& like);

}  // namespace tiledag::detail
