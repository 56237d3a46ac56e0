#include <tiledag/ops/framework/operands.h>
#include <tiledag/ops/library.h>

namespace tiledag::detail {
namespace {

constexpr DType kQuantizedDTypes[] = {DType::i8,  DType::u8,  DType::i16,    DType::u16,
                                      DType::i32, DType::u32, DType::f8e4m3, DType::f8e5m2};

void check_zero_point(const Value& zero_point, DType quantized) {
  if (is_integer(quantized)) {
    require_number(zero_point, {.kind = NumberSet::Kind::whole},
                   "zero_point must be a whole number");
  } else if (ValueAccess::is_number(zero_point)) {
    require_number(zero_point, {0, 0},
                   fmt::format("zero_point must be 0 for {}", name_of(quantized)));
  } else {
    fail("zero_point must be 0 for {}, but is a tensor", name_of(quantized));
  }
}

/// The float in which a zero point is added to such integers exactly.
DType exact_float(DType quantized) { return size_of(quantized) <= 2 ? DType::f32 : DType::f64; }

}  // namespace

TILEDAG_OPERATOR(quantize) {
  return {.summary =
              "`saturate(rint(x / scale) + zero_point)`, or for f8 the rounding of `x / scale`.\n"
              "The scale and the zero point are broadcast. NaN gives the integer 0.",
          .formula = [](const Value& x, const Value& scale, const Value& zero_point, DType dtype) {
            require_dtype("dtype", dtype, kQuantizedDTypes);
            check_zero_point(zero_point, dtype);
            const Value ratio = x / scale;
            if (is_float(dtype)) return cast(ratio, dtype);
            const Common exact({ratio}, exact_float(dtype));
            return cast(exact(round(ratio)) + exact(zero_point), dtype);
          }};
}

TILEDAG_OPERATOR(dequantize) {
  return {.summary = "`(q - zero_point) * scale`, the inverse of `quantize`.",
          .dtypes = kQuantizedDTypes,
          .formula =
              [](const Value& q, const Value& scale, const Value& zero_point, DType dtype) {
                if (!is_float(dtype)) fail("dtype must be a float, but is {}", name_of(dtype));
                check_zero_point(zero_point, q.dtype());
                const Common exact({q, scale, zero_point}, exact_float(q.dtype()));
                const Value steps = is_float(q.dtype()) ? exact(q) : exact(q) - exact(zero_point);
                const Common common({steps}, dtype == DType::f64 ? DType::f64 : steps.dtype());
                return shown_as(common(steps) * common(scale), dtype);
              },
          .example = "scale=f32:*"};
}

}  // namespace tiledag::detail
