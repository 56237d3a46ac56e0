#include <tiledag/nodes/dag_nodes.h>
#include <tiledag/nodes/max_pool/geometry.h>
#include <tiledag/nodes/max_pool/nodes.h>
#include <tiledag/ops/framework/define.h>
#include <tiledag/ops/library.h>

namespace tiledag::detail {
namespace {

std::vector<Value> apply_max_pool(const Value& x, NodeAttributes attributes, DType index_dtype) {
  if (index_dtype != DType::i32 && index_dtype != DType::i64)
    fail("index_dtype must be i32 or i64, but is {}", name_of(index_dtype));
  attributes.emplace_back(Dims{bits_of(index_dtype)});
  const std::vector<Value> results =
      apply_node(max_pool_node(), std::move(attributes), std::array{computed_as(x, x.dtype())});
  return {shown_as(results[0], x.dtype()), results[1]};
}

template <int kSpatialRank>
std::vector<Value> max_pool_formula(const Value& x, const Dims& kernel_size,
                                    const std::optional<Dims>& stride, const Dims& padding,
                                    const Dims& dilation, bool ceil_mode, bool global_pooling,
                                    bool adaptive, DType index_dtype) {
  return apply_max_pool(x,
                        {Dims{kSpatialRank}, kernel_size, stride.value_or(Dims()), padding,
                         dilation, Dims{ceil_mode}, Dims{global_pooling}, Dims{adaptive}},
                        index_dtype);
}

/// The index has a dtype of its own; `index_dtype` is there so that the forward call's attributes
/// can be passed on as they are.
template <int kSpatialRank>
Value max_pool_grad_formula(const Value& dout, const Value& index, const Dims& x_shape,
                            const Dims& kernel_size, const std::optional<Dims>& stride,
                            const Dims& padding, const Dims& dilation, bool ceil_mode,
                            bool global_pooling, bool adaptive, DType /*index_dtype*/) {
  const NodeAttributes attributes = {
      Dims{kSpatialRank}, kernel_size,          stride.value_or(Dims()), padding, dilation,
      Dims{ceil_mode},    Dims{global_pooling}, Dims{adaptive},          x_shape, Dims{0}};
  const std::array operands = {computed_as(dout, dout.dtype()), index};
  return shown_as(apply_node(max_pool_grad_node(), attributes, operands)[0], dout.dtype());
}

}  // namespace

std::vector<Value> max_pool_in_dag(const Value& x, int spatial_rank, DType index_dtype) {
  NodeAttributes attributes(pool::kIndexBits);
  attributes[pool::kSpatialRank] = Dims{spatial_rank};
  return apply_max_pool(x, std::move(attributes), index_dtype);
}

TILEDAG_OPERATOR(max_pool2d_with_index) {
  return {.summary =
              "The maximum of each window of `[N,]C,H,W`, and its flat place in its plane.\n"
              "The first maximum wins; a NaN wins over all, and the last NaN gives the index. With "
              "`adaptive`, `kernel_size` is the size of the output. `global_pooling` makes one "
              "window of each plane.",
          .dtypes = kWideFloats,
          .formula = &max_pool_formula<2>,
          .example = "x=2x3x9x9 kernel_size=3"};
}

TILEDAG_OPERATOR(max_pool3d_with_index) {
  return {.summary = "As `max_pool2d_with_index`, for `[N,]C,D,H,W`.",
          .dtypes = kWideFloats,
          .formula = &max_pool_formula<3>,
          .example = "x=2x3x4x6x6 kernel_size=2"};
}

TILEDAG_OPERATOR(max_pool2d_with_index_grad) {
  return {.summary =
              "The gradient of `max_pool2d_with_index`: each `dout` is added at its index.\n"
              "Sums are in at least f32, in the order of `dout`. An index outside its plane adds "
              "nothing.",
          .dtypes = kWideFloats,
          .formula = &max_pool_grad_formula<2>,
          .example = "dout=2x3x3x3 index=i32:2x3x3x3 x_shape=2,3,9,9 kernel_size=3"};
}

TILEDAG_OPERATOR(max_pool3d_with_index_grad) {
  return {.summary = "The gradient of `max_pool3d_with_index`.",
          .dtypes = kWideFloats,
          .formula = &max_pool_grad_formula<3>,
          .example = "dout=2x3x2x3x3 index=i32:2x3x2x3x3 x_shape=2,3,4,6,6 kernel_size=2"};
}

}  // namespace tiledag::detail
