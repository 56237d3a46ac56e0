#include <tiledag/runtime/compile.h>

#include <tiledag/base/fail.h>
#include <tiledag/dag/formulas/value_access.h>
#include <tiledag/runtime/call/kernel_state.h>

namespace tiledag::detail {
namespace {

Traced trace_formula(const Formula& formula, size_t arity, const GraphOptions& options,
                     std::span<const DType> inputs, std::span<const DType> vars,
                     std::span<const int> ranks) {
  Builder builder(options.name.empty() ? "fused" : options.name);
  builder.limit_growth();
  builder.graph().fast_math = options.fast_math;
  if (inputs.size() + vars.size() != arity) {
    fail("{}: the function has {} parameters, but was given {} tensors and {} numbers",
         builder.graph().name, arity, inputs.size(), vars.size());
  }

  std::vector<Value> parameters;
  parameters.reserve(arity);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const NodeId input = builder.input(inputs[i]);
    if (!ranks.empty()) builder.ranks().declare(input, ranks[i]);
    parameters.push_back(value_of(builder, input));
  }
  for (const DType dtype : vars)
    parameters.push_back(ValueAccess::number(builder, builder.var(dtype)));
  for (const Value& result : formula(parameters.data())) {
    builder.output(rounded_node(builder, result));
  }
  const RankUse rank_use = builder.ranks().use();
  return {Graph(std::move(builder).finish()), rank_use};
}

/// For a plan, which is given no numbers. They are floats, unless one is a seed, a shift or the
/// like.
Traced trace_without_numbers(const Formula& formula, size_t arity, const GraphOptions& options,
                             std::span<const DType> inputs, std::span<const int> ranks) {
  const auto trace_as = [&](DType dtype) {
    return trace_formula(formula, arity, options, inputs, std::vector(arity - inputs.size(), dtype),
                         ranks);
  };
  try {
    return trace_as(DType::f64);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error&) {
    return trace_as(DType::i64);
  }
}

}  // namespace

Kernel fuse_formula(Formula formula, size_t arity, const GraphOptions& options) try {
  return ranked_kernel([formula = std::move(formula), arity, options](std::span<const DType> inputs,
                                                                      std::span<const DType> vars,
                                                                      std::span<const int> ranks) {
    return vars.empty() && inputs.size() < arity
               ? trace_without_numbers(formula, arity, options, inputs, ranks)
               : trace_formula(formula, arity, options, inputs, vars, ranks);
  });
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

}  // namespace tiledag::detail
