#include <tiledag/nodes/dag_nodes.h>
#include <tiledag/nodes/gumbel_softmax/node.h>
#include <tiledag/ops/framework/define.h>
#include <tiledag/ops/library.h>

namespace tiledag::detail {
namespace gumbel {
namespace {

/// y and the soft y, to be rounded to x's dtype.
std::vector<Value> sample(const Value& x, const Value& tau, const Value& seed, const Value& offset,
                          const std::optional<Value>& noise, NodeAttributes attributes) {
  Builder& builder = builder_of({x});
  if (is_float(seed.dtype()) || is_float(offset.dtype())) {
    fail("seed and offset must be integers, but are {} and {}", name_of(seed.dtype()),
         name_of(offset.dtype()));
  }
  std::vector<Value> operands = {computed_as(x, x.dtype()), computed_as(builder, tau, DType::f64),
                                 computed_as(builder, noise ? 0 : seed, DType::u64),
                                 computed_as(builder, noise ? 0 : offset, DType::u64)};
  if (noise) operands.push_back(broadcast_with(computed_as(builder, *noise, x.dtype()), x));
  std::vector<Value> results = apply_node(gumbel_softmax_node(), std::move(attributes), operands);
  for (Value& result : results) result = shown_as(result, x.dtype());
  return results;
}

}  // namespace
}  // namespace gumbel

std::vector<Value> gumbel_softmax_of_dag(std::span<const Value> operands) {
  const Value& x = operands[0];
  Builder& builder = builder_of({x});
  const Value fresh = ValueAccess::number(builder, builder.var(DType::u64, "seed"));
  builder.graph().vars.back().is_seed = true;
  const Value tau = number_from_call(x, "tau", 1.0);
  const Value seed = number_from_call(x, "seed", fresh);
  const Value offset = number_from_call(x, "offset", uint64_t{0});
  return gumbel::sample(x, tau, seed, offset, std::nullopt, {std::nullopt, std::nullopt});
}

TILEDAG_OPERATOR(gumbel_softmax) {
  return {.summary =
              "`softmax((x + g) / tau)` along `axis`, with Gumbel noise g.\n"
              "With `hard`, the one-hot of the largest `x + g`, which has the soft gradient. The "
              "element with the row-major index i takes number `offset + i` of the seed's stream, "
              "unless `noise` gives g.",
          .dtypes = kWideFloats,
          .rules = {positive_and_finite("tau")},
          .formula =
              [](const Value& x, const Value& tau, bool hard, int64_t axis, const Value& seed,
                 const Value& offset, const std::optional<Value>& noise, bool return_soft) {
                std::vector<Value> results =
                    gumbel::sample(x, tau, seed, offset, noise, {Dims{axis}, Dims{hard ? 1 : 0}});
                if (!return_soft) results.pop_back();
                return results;
              },
          .example = "x=5x6 hard=True seed=3"};
}

TILEDAG_OPERATOR(gumbel_softmax_grad) {
  return {.summary =
              "`y * (dout - sum(dout * y)) / tau`, the gradient of gumbel_softmax.\n"
              "y is the soft result, also where the sample was hard.",
          .dtypes = kWideFloats,
          .share_dtype = true,
          .rules = {positive_and_finite("tau")},
          .formula =
              [](const Value& dout, const Value& y, const Value& tau, int64_t axis) {
                Builder& builder = builder_of({dout, y});
                const DType dtype = promoted_dtype({dout, y});
                return shown_as(
                    gumbel::softmax_gradient(computed_as(builder, dout, dtype),
                                             computed_as(builder, y, dtype), tau, Dims{axis}),
                    dtype);
              },
          .example = "dout=5x2 y=5x2"};
}

}  // namespace tiledag::detail
