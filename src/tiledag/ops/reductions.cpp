#include <tiledag/ops/define.h>

namespace tiledag::detail {

TILEDAG_OPERATOR(
    sum, "(Tensor input, Ints? dim=None, Bool keepdim=False, *, DType? dtype=None) -> Tensor") {
  return {.summary = "The sum along `dim`, or of all elements.",
          .dtypes = kAnyDType,
          .formula = [](const Value& x, const std::optional<Dims>& dim, bool keepdim,
                        std::optional<DType> dtype) {
            const Value total = sum(dtype ? cast(x, *dtype) : x, dim.value_or(Dims()), keepdim);
            return dtype ? cast(total, *dtype) : total;
          }};
}

}  // namespace tiledag::detail
