#pragma once

// Ways for a formula to give its own gradient. None changes a value or costs its kernel anything.

#include <initializer_list>

#include <tiledag/dag/formulas/value.h>

namespace tiledag {

/// `value`, as a constant: no gradient flows through it.
Value detach(const Value& value);

/// `value`, with the gradient of `surrogate` in place of its own.
Value with_gradient(const Value& value, const Value& surrogate);

/// `value`, as a function of `x` alone whose derivative is `slope`, element by element. Gradients
/// of higher order are those of `slope`.
Value with_slope(const Value& value, const Value& x, const Value& slope);

struct Slope {
  Value x;
  Value slope;
};

/// As with_slope, for a function of several values.
Value with_slopes(const Value& value, std::initializer_list<Slope> slopes);

}  // namespace tiledag
