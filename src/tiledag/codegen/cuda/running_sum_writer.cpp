#include <tiledag/codegen/cuda/running_sum_writer.h>

#include <tiledag/codegen/cuda/expression.h>
#include <tiledag/codegen/cuda/slot_writer.h>
#include <tiledag/dag/math/functions.h>
#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail::gpu {
namespace {

// The largest term is kept out of the sum. So the peak's own weight is exactly 1, and what the
// others add to it is not rounded away.
constexpr std::string_view kRunningSumText = R"(
// The sum of exp(x - peak) over a thread's terms, for a peak that is still rising.
struct Running_{0} {{
  {0} own_peak = {1};
  {0} base = -{2}, rest = 0, lost = 0, ties = 0;

  template <int N>
  __device__ __forceinline__ {0} plus_weights({0} sum, const {0}* terms) const {{
    if constexpr (N > 8) {{
      return Add_{0}()(plus_weights<N / 2>(sum, terms), plus_weights<N - N / 2>(0, terms + N / 2));
    }} else {{
      #pragma unroll
      for (int i = 0; i < N; ++i) add_weight_{0}(sum, terms[i], base, sum);
      return sum;
    }}
  }}
  template <int N>
  __device__ __forceinline__ void add({0}& peak, {0}* terms) {{
    knock_out<N>(own_peak, terms, Max_{0}());
    peak = own_peak;
    rebase_{0}(peak, base, rest, lost, base, rest, lost);
    // Kahan's sum, which is enough for terms of one sign.
    const Add_{0} plus = {{}};
    const {0} part = plus_weights<N>(lost, terms), total = plus(rest, part);
    lost = plus(part, plus(rest, -total));
    rest = total;
  }}
  __device__ __forceinline__ static bool suits({0} peak) {{ return fabs(peak) <= {2}; }}
  __device__ __forceinline__ void finish({0} peak) {{
    ties = own_peak == peak;
    {0} term = own_peak == peak ? {1} : peak;
    add<1>(peak, &term);
    rest = {3};
  }}
}};)";

numerics::Expr new_input(Builder& builder, DType dtype, std::string name) {
  return {builder, builder.input(dtype, std::move(name))};
}

FlatGraph rebase_formula(DType dtype) {
  Builder builder(fmt::format("rebase_{}", name_of(dtype)));
  const numerics::Expr to = base_for_peak(new_input(builder, dtype, "peak"));
  const numerics::Expr from = new_input(builder, dtype, "base");
  builder.output(to.id(), "new_base");
  for (const std::string name : {"total", "lost"}) {
    builder.output(rebased(new_input(builder, dtype, name), from, to).id(), "new_" + name);
  }
  return std::move(builder).finish();
}

FlatGraph add_weight_formula(DType dtype, bool is_fast) {
  Builder builder(fmt::format("add_weight_{}", name_of(dtype)));
  builder.graph().fast_math = is_fast;
  const numerics::Expr total = new_input(builder, dtype, "total");
  const numerics::Expr x = new_input(builder, dtype, "x");
  builder.output(plus_weight(total, x, new_input(builder, dtype, "base"), is_fast).id(), "sum");
  return std::move(builder).finish();
}

}  // namespace

std::string running_sum_type(const Node& peak) {
  return fmt::format("Running_{}", name_of(peak.dtype));
}

void define_running_sum(const Node& peak, KernelWriter& kernel) {
  const DType dtype = peak.dtype;
  define_function(rebase_formula(dtype), kernel.architecture, kernel.code);
  define_function(add_weight_formula(dtype, kernel.graph.fast_math), kernel.architecture,
                  kernel.code);
  const std::string text = fmt::format(
      kRunningSumText, name_of(dtype), literal(lowest_bits(dtype), dtype),
      literal(convert(numerics::kLargestRunningPeak, dtype), dtype),
      expression({.op = Op::div, .dtype = dtype}, dtype, {"rest", "plus_weights<1>(0, &peak)"}));
  kernel.code.lines(text);
}

}  // namespace tiledag::detail::gpu
