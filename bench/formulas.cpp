#include "formulas.h"

#include <string>

namespace tiledag::bench {
namespace {

template <class Function>
Formula fused(Function function) {
  const Kernel kernel = fuse(function);
  return {[=](const auto& inputs) { return std::move(kernel(inputs)[0]); },
          [=](const Tensor& output, const auto& inputs) { kernel.into({output}, inputs); }};
}

Value rms_norm(Value x, Value weight) {
  const Value wide = cast(x, DType::f32);
  return cast(wide * rsqrt(mean(wide * wide, {-1}, true) + 1e-6) * weight, x.dtype());
}

Value softmax(Value x) {
  const Value powers = exp(x - amax(x, {-1}, true));
  return powers * (1 / sum(powers, {-1}, true));
}

}  // namespace

Formula find_formula(std::string_view name) {
  if (name == "threshold_grad") {
    return {[](const auto& in) { return ops::threshold_grad_v2_d(in[0], in[1], 1.0); },
            [](const Tensor& out, const auto& in) {
              ops::threshold_grad_v2_d.into(out, in[0], in[1], 1.0);
            }};
  }
  if (name == "exp") return fused([](Value x) { return exp(x); });
  if (name == "log") return fused([](Value x) { return log(x); });
  if (name == "tanh") return fused([](Value x) { return tanh(x); });
  if (name == "erf") return fused([](Value x) { return erf(x); });
  if (name == "sin") return fused([](Value x) { return sin(x); });
  if (name == "sum_axis_0") return fused([](Value x) { return sum(x, {0}); });
  if (name == "sum_axis_1") return fused([](Value x) { return sum(x, {1}); });
  if (name == "rms_norm") return fused([](Value x, Value weight) { return rms_norm(x, weight); });
  if (name == "softmax") return fused([](Value x) { return softmax(x); });
  throw Error("the benchmark has no formula named " + std::string(name));
}

}  // namespace tiledag::bench
