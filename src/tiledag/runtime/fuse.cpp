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
  if (inputs.size() > arity || (!vars.empty() && inputs.size() + vars.size() != arity)) {
    fail("{}: the function has {} parameters, but was given {} tensors and {} numbers",
         builder.graph().name, arity, inputs.size(), vars.size());
  }

  std::vector<Value> parameters;
  parameters.reserve(arity);
  for (const DType dtype : inputs) parameters.push_back(value_of(builder, builder.input(dtype)));
  for (size_t i = 0; parameters.size() < arity; ++i) {
    const NodeId var = builder.var(vars.empty() ? DType::f64 : vars[i]);
    parameters.push_back(ValueAccess::number(builder, var));
  }
  for (const Value& result : formula(parameters.data())) {
    builder.output(rounded_node(builder, result));
  }
  return Graph(std::move(builder).finish());
}

}  // namespace

Kernel fuse_formula(Formula formula, size_t arity, const GraphOptions& options) {
  return traced_kernel([formula = std::move(formula), arity, options](std::span<const DType> inputs,
                                                                      std::span<const DType> vars) {
    return trace_formula(formula, arity, options, inputs, vars);
  });
}

}  // namespace tiledag::detail
