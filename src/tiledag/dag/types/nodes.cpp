#include <tiledag/dag/types/nodes.h>

#include <tiledag/dag/formulas/value_access.h>

namespace tiledag::detail {

Value reciprocal_formula(const Value& a) { return apply(Op::div, {1, a}); }
// max alone would give half the gradient at 0.
Value relu_formula(const Value& a) { return with_gradient(max(a, 0), select(a <= 0, 0, a)); }
Value leaky_relu_formula(const Value& a, const Value& slope) { return select(a > 0, a, a * slope); }

}  // namespace tiledag::detail
