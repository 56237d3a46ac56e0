#include <tiledag/ops/library/threshold_grad_v2_d.h>

#include <tiledag/ops/framework/define.h>
#include <tiledag/ops/library.h>

namespace tiledag::detail {
namespace {

constexpr DType kThresholdGradDTypes[] = {DType::f16, DType::bf16, DType::f32,
                                          DType::f64, DType::i8,   DType::u8,
                                          DType::i16, DType::i32,  DType::i64};

Graph threshold_grad_dag(DType dtype) {
  switch (dtype) {
    case DType::i8: return graph_of<ops::ThresholdGradV2D8BDag<int8_t>>();
    case DType::u8: return graph_of<ops::ThresholdGradV2D8BDag<uint8_t>>();
    case DType::i16: return graph_of<ops::ThresholdGradV2DInt32Dag<int16_t>>();
    case DType::i32: return graph_of<ops::ThresholdGradV2DInt32Dag<int32_t>>();
    case DType::i64: return graph_of<ops::ThresholdGradV2DInt32Dag<int64_t>>();
    case DType::f64: return graph_of<ops::ThresholdGradV2DInt32Dag<double>>();
    default: return graph_of<ops::ThresholdGradV2DDag<float>>();
  }
}

}  // namespace

TILEDAG_OPERATOR(threshold_grad_v2_d) {
  return {.summary =
              "`x <= threshold ? 0 : grad`, the gradient of a threshold.\n"
              "For i16, i32 and i64 the threshold must be finite and within the dtype's range, and "
              "is truncated toward zero.",
          .dtypes = kThresholdGradDTypes,
          .share_dtype = true,
          .formula = [](const Value& grad, const Value& x, const Value& threshold) {
            const DType dtype = promoted_dtype({grad, x});
            if (size_of(dtype) > 1) require_in_range("threshold", threshold, dtype);
            return splice(threshold_grad_dag(dtype), dtype, {grad, x}, {threshold});
          }};
}

}  // namespace tiledag::detail
