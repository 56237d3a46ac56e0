#include <tiledag/ops/define.h>

namespace tiledag::detail {

TILEDAG_OPERATOR(add, "(Operand input, Operand other, *, Number alpha=1) -> Tensor") {
  return {
      .summary = "`input + alpha * other`",
      .dtypes = kAnyDType,
      .formula = [](const Value& a, const Value& b, const Value& alpha) { return a + b * alpha; }};
}

}  // namespace tiledag::detail
