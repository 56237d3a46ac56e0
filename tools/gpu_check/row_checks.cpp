// gumbel_softmax and accuracy against the interpreter, at sizes that reach each of their kernels.

#include <cmath>
#include <random>

#include <fmt/core.h>

#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/tiledag.h>

#include "gpu_check/checks.h"
#include "support/cases/random_case.h"

namespace tiledag::test {
namespace {

using detail::Elements;

/// Whole numbers below `end`, so that many tie. One float in 50 is -inf.
Elements whole_numbers(DType dtype, const Dims& shape, int64_t end) {
  std::mt19937_64 engine(end);
  Elements drawn = {dtype, shape, std::vector<uint64_t>(detail::element_count(shape))};
  for (uint64_t& bits : drawn.bits) {
    const bool is_masked = detail::is_float(dtype) && engine() % 50 == 0;
    bits = is_masked ? detail::lowest_bits(dtype) : detail::convert(engine() % end, dtype);
  }
  return drawn;
}

/// Only soft rows, which are outputs after `exact_outputs`, depend on the order of a sum.
std::string compare_with_interpreter(const Kernel& kernel, const std::vector<Elements>& inputs,
                                     size_t exact_outputs) {
  std::vector<Tensor> tensors;
  for (const Elements& input : inputs) {
    const Tensor host = Tensor::empty(input.shape, input.dtype);
    detail::write_elements(input, host.data(), host.strides());
    tensors.push_back(host.to(Device::cuda(0)));
  }
  const std::vector<Elements> expected = detail::interpret(kernel.graph(tensors).flat(), inputs);
  const std::vector<Tensor> outputs = kernel(tensors);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor host = outputs[i].to(Device::cpu());
    const DType dtype = host.dtype();
    Elements actual = detail::read_elements(host.data(), dtype, host.shape(), host.strides());
    const uint64_t most_ulps = i < exact_outputs ? 0 : size_of(dtype) == 2 ? 1 : 64;
    for (size_t at = 0; at < actual.bits.size(); ++at) {
      const auto [low, high] = std::minmax(actual.bits[at], expected[i].bits[at]);
      if (high - low <= most_ulps) actual.bits[at] = expected[i].bits[at];
    }
    if (const std::string difference = first_difference(actual, expected[i]); !difference.empty())
      return fmt::format("output {}: {}", i, difference);
  }
  return "";
}

}  // namespace

std::vector<Check> row_checks() {
  const Dims shapes[] = {{1001, 3}, {512, 8}, {40, 1000}, {3, 16384}, {5, 40'001}, {3000, 64}};
  std::vector<Check> checks;
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    for (const Dims& shape : shapes) {
      const std::string name = detail::describe_tensor(dtype, shape);
      for (const int axis : {0, 1}) {
        const Kernel sample = fuse([axis](const Value& x) {
          const Results<Value> y = ops::gumbel_softmax(x * 0.5, 1, true, axis, 7, axis, {}, true);
          return std::pair(y[0], y[1]);
        });
        checks.push_back(
            {fmt::format("gumbel_softmax {} along {}", name, axis), [=](const ScheduleTally&) {
               return compare_with_interpreter(sample, {whole_numbers(dtype, shape, 9)}, 1);
             }});
      }
      const Kernel judge = fuse([k = shape[1] / 2](const Value& scores, const Value& label) {
        const auto ranked = ops::accuracy(scores, label, k);
        return std::tuple(ranked[0], ranked[1], ranked[2],
                          ops::accuracy_from_topk(cast(scores * 9, DType::i32), label)[1]);
      });
      checks.push_back(
          {"accuracy " + name, [=](const ScheduleTally&) {
             return compare_with_interpreter(
                 judge,
                 {whole_numbers(dtype, shape, 9), whole_numbers(DType::i64, {shape[0]}, shape[1])},
                 4);
           }});
    }
  }
  return checks;
}

}  // namespace tiledag::test
