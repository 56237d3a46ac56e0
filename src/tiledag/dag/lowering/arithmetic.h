#pragma once

// The primitives whose meaning is more than a machine's instruction, in lowered primitives.

#include <tiledag/dag/math/ranges.h>

namespace tiledag::detail::numerics {

/// Of f32 or f64.
Expr lower_round(Expr x, Round::Mode mode);
/// `op` is min or max, of f32 or f64.
Expr lower_min_max(Op op, Expr a, Expr b);
/// Each is the f32 a / b, correctly rounded, from the estimate of 1 / b. The first is shorter, and
/// is only for an `a` that is a power of two.
std::optional<Expr> invert_by_estimate(Expr a, Expr b, Range range_of_b);
Expr divide_by_estimate(Expr a, Expr b);
/// a + b in f32 or f64, rounded to odd.
Expr add_to_odd(Expr a, Expr b);

/// `op` is div or rem, of integers.
Expr lower_division(Op op, Expr a, Expr b);
/// `op` is shl or shr.
Expr lower_shift(Op op, Expr a, Expr count);

Expr compare_booleans(Expr a, Expr b, Cmp::Mode mode);

}  // namespace tiledag::detail::numerics
