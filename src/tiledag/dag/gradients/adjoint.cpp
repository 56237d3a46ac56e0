#include <tiledag/dag/gradients/adjoint.h>

#include <tiledag/dag/formulas/value_access.h>

namespace tiledag::detail {
namespace {

/// Moves the value's elements and the mask's alike.
Adjoint moved_by(Op op, Adjoint adjoint, const Value& like) {
  if (adjoint.taken) {
    adjoint.taken = shaped_by(op, shaped_by(Op::broadcast, *adjoint.taken, adjoint.value), like);
  }
  adjoint.value = shaped_by(op, adjoint.value, like);
  return adjoint;
}

}  // namespace

Value shaped_by(Op op, const Value& value, const Value& like) {
  Builder& builder = builder_of({value, like});
  return value_of(builder, builder.apply(op, {ValueAccess::node(builder, value),
                                              ValueAccess::node(builder, like)}));
}

Value Adjoint::zeroed() const { return taken && !is_zeroed ? select(*taken, value, 0) : value; }

Adjoint Adjoint::only_where(const Value& mask) const {
  return {value, taken ? *taken & mask : mask, false};
}

Adjoint Adjoint::summed_to(const Value& like) const {
  return moved_by(Op::sum_to, {zeroed(), taken}, like);
}

Adjoint Adjoint::reshaped_like(const Value& like) const {
  return moved_by(Op::reshape_like, *this, like);
}

Adjoint Adjoint::broadcast_with(const Value& like) const {
  return {shaped_by(Op::broadcast, value, like), taken, is_zeroed};
}

Adjoint operator+(const Adjoint& a, const Adjoint& b) {
  if (!a.taken || !b.taken) return {a.zeroed() + b.zeroed()};
  Builder& builder = builder_of({a.value});
  if (ValueAccess::node(builder, *a.taken) == ValueAccess::node(builder, *b.taken)) {
    return {a.value + b.value, a.taken, a.is_zeroed && b.is_zeroed};
  }
  return {a.zeroed() + b.zeroed(), *a.taken | *b.taken};
}

}  // namespace tiledag::detail
