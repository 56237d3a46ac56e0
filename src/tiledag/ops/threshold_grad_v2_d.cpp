#include <tiledag/ops/threshold_grad_v2_d.h>

#include <bit>

#include <tiledag/ops/define.h>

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

bool is_in_range(Scalar value, DType integer) {
  if (!is_float(value.dtype())) return is_representable(value.bits(), value.dtype(), integer);
  // Rounded toward zero, the ends of a 64-bit range are the last doubles inside it.
  const auto end = [&](uint64_t bits) {
    return std::bit_cast<double>(convert(bits, integer, DType::f64, Round::TRUNC));
  };
  const auto number = std::bit_cast<double>(value.bits());
  return number >= end(lowest_bits(integer)) && number <= end(highest_bits(integer));
}

void check_threshold(Scalar threshold, DType dtype) {
  if (!is_integer(dtype) || size_of(dtype) == 1 || is_in_range(threshold, dtype)) return;
  fail("threshold must be finite and within the range of {} ({} to {}), but is {}", name_of(dtype),
       format_element(lowest_bits(dtype), dtype), format_element(highest_bits(dtype), dtype),
       format_scalar(threshold));
}

}  // namespace

TILEDAG_OPERATOR(threshold_grad_v2_d,
                 "(Tensor grad, Tensor x, Number threshold=1.0) -> Tensor dx") {
  return {.summary =
              "`x <= threshold ? 0 : grad`, the gradient of a threshold.\n"
              "For i16, i32 and i64 the threshold must be finite and within the dtype's range, and "
              "is truncated toward zero.",
          .dtypes = kThresholdGradDTypes,
          .share_dtype = true,
          .check = [](Arguments given) { check_threshold(given[2].number(), given[0].dtype()); },
          .formula = [](const Value& grad, const Value& x, const Value& threshold) {
            const DType dtype = promoted_dtype({grad, x});
            if (known_number(threshold)) check_threshold(ValueAccess::literal(threshold), dtype);
            return splice(threshold_grad_dag(dtype), dtype, {grad, x}, {threshold});
          }};
}

}  // namespace tiledag::detail
