#pragma once

// What the formulas of the library share.

#include <algorithm>
#include <initializer_list>
#include <optional>

#include <tiledag/dag/formulas/own_gradient.h>
#include <tiledag/dag/shapes/axis_set.h>
#include <tiledag/ops/framework/define.h>

namespace tiledag::detail {

/// An operator of tensors of any dtype.
inline OperatorDefinition of_any(std::string_view summary, OperatorFormula formula) {
  return {.summary = summary, .dtypes = kAnyDType, .formula = formula};
}

/// The one dtype that a formula's operands are promoted to, the way there, and the way back.
class Common {
 public:
  Common(std::initializer_list<Value> operands) : Common(operands, promoted_dtype(operands)) {}
  Common(std::initializer_list<Value> operands, DType dtype)
      : builder_(&builder_of(operands)),
        dtype_(dtype),
        are_numbers_(std::ranges::all_of(operands, ValueAccess::is_number)) {}
  /// Integers and booleans become f32.
  static Common floats(std::initializer_list<Value> operands) {
    return {operands, float_dtype(operands)};
  }

  DType dtype() const { return dtype_; }
  bool is_f64() const { return dtype_ == DType::f64; }
  /// An operand, in the dtype that the formula is computed in.
  Value operator()(const Value& operand) const { return computed_as(*builder_, operand, dtype_); }
  /// What is computed from numbers alone is still a number.
  Value result(const Value& value) const {
    if (!are_numbers_) return shown_as(value, dtype_);
    return ValueAccess::number(*builder_, ValueAccess::node(*builder_, value));
  }
  /// A number that takes part in arithmetic with other numbers, which is in f64.
  Value number(const Value& operand) const {
    if (!ValueAccess::is_number(operand)) return operand;
    return ValueAccess::number(*builder_, operand_node(*builder_, operand, DType::f64));
  }

 private:
  Builder* builder_;
  DType dtype_;
  bool are_numbers_;
};

/// Applies a function of one f32 or f64 Value.
inline Value of_floats(Value (*function)(const Value&), const Value& x) {
  const Common common = Common::floats({x});
  return common.result(function(common(x)));
}

/// A primitive that takes axes.
inline Value over_axes(Op op, const Value& x, const Dims& axes, int mode = 0) {
  Builder& builder = builder_of({x});
  return value_of(builder, builder.apply(op, {ValueAccess::node(builder, x)}, mode,
                                         AxisSet::of(axes, builder.graph().name).bits));
}

/// Clamps that keep NaN, and are one instruction each.
inline Value no_less_than(const Value& x, const Value& bound) {
  return select(bound > x, bound, x);
}
inline Value no_more_than(const Value& x, const Value& bound) {
  return select(bound < x, bound, x);
}

/// -|x|. Unlike abs it has a slope at 0, which is that of x > 0.
inline Value minus_magnitude(const Value& x) { return select(x < 0, x, -x); }

/// Refuses operands that are promoted to boolean.
inline void refuse_boolean(std::initializer_list<Value> operands) {
  if (promoted_dtype(operands) != DType::boolean) return;
  fail("it is not defined on booleans; cast them, or use a logical operator");
}

/// Where the result is an integer, a number among the operands must not wrap on its way there.
inline void require_no_wrap(std::string_view first, const Value& a, std::string_view second,
                            const Value& b) {
  if (ValueAccess::is_number(a) && ValueAccess::is_number(b)) return;
  const DType dtype = promoted_dtype({a, b});
  require_in_range(first, a, dtype);
  require_in_range(second, b, dtype);
}

}  // namespace tiledag::detail
