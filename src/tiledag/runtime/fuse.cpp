#include <tiledag/runtime/fuse.h>

#include <tiledag/dag/fail.h>
#include <tiledag/dag/value_access.h>
#include <tiledag/runtime/traced_kernel.h>

namespace tiledag::detail {
namespace {

Graph trace_formula(const Formula& formula, size_t arity, const GraphOptions& options,
                    std::span<const DType> inputs, std::span<const DType> vars) {
  Builder builder(options.name.empty() ? "fused" : options.name);
  builder.limit_growth();
  builder.graph().fast_math = options.fast_math;
  if (inputs.size() + vars.size() != arity) {
    fail("{}: the function has {} parameters, but was given {} tensors and {} numbers",
         builder.graph().name, arity, inputs.size(), vars.size());
  }

  std::vector<Value> parameters;
  parameters.reserve(arity);
  for (const DType dtype : inputs) parameters.push_back(value_of(builder, builder.input(dtype)));
  for (const DType dtype : vars)
    parameters.push_back(ValueAccess::number(builder, builder.var(dtype)));
  for (const Value& result : formula(parameters.data())) {
    builder.output(rounded_node(builder, result));
  }
  return Graph(std::move(builder).finish());
}

/// For a plan, which is given no numbers. They are floats, unless one is a seed, a shift or the
/// like.
Graph trace_without_numbers(const Formula& formula, size_t arity, const GraphOptions& options,
                            std::span<const DType> inputs) {
  const auto trace_as = [&](DType dtype) {
    return trace_formula(formula, arity, options, inputs,
                         std::vector(arity - inputs.size(), dtype));
  };
  try {
    return trace_as(DType::f64);
  } catch (const Error&) {
    return trace_as(DType::i64);
  }
}

}  // namespace

Kernel fuse_formula(Formula formula, size_t arity, const GraphOptions& options) {
  return traced_kernel([formula = std::move(formula), arity, options](std::span<const DType> inputs,
                                                                      std::span<const DType> vars) {
    return vars.empty() && inputs.size() < arity
               ? trace_without_numbers(formula, arity, options, inputs)
               : trace_formula(formula, arity, options, inputs, vars);
  });
}

}  // namespace tiledag::detail
