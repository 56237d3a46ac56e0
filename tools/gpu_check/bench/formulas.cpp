// The benchmark's kernels, behind a C interface, so that they run on PyTorch's own tensors and
// stream. workloads.py has the same formulas, under the same names.

#include <cstring>
#include <map>
#include <string>

#include <tiledag/dag/numbers/element.h>
#include <tiledag/ops/library/threshold_grad_v2_d.h>
#include <tiledag/tiledag.h>

namespace {

using namespace tiledag;

Value bias_gelu(const Value& x, const Value& bias) { return ops::gelu(x + bias); }

Value logaddexp(const Value& a, const Value& b) {
  return select(is_inf(a) & (a == b), a, max(a, b) + log1p(exp(-abs(a - b))));
}

auto adamw(const Value& weight, const Value& grad, const Value& mean, const Value& square) {
  const Value new_mean = 0.9 * mean + 0.1 * grad;
  const Value new_square = 0.999 * square + 0.001 * grad * grad;
  return std::tuple(weight * 0.99999 - 0.001 * new_mean / (sqrt(new_square) + 1e-8), new_mean,
                    new_square);
}

Value rms_norm(const Value& x, const Value& weight) {
  return x * rsqrt(mean(x * x, {-1}, true) + 1e-6) * weight;
}

/// With PyTorch's dtype of index.
auto max_pool2d(const Value& x) {
  return ops::max_pool2d_with_index(x, 3, 2, 1, 1, false, false, false, DType::i64);
}

auto max_pool3d(const Value& x) {
  return ops::max_pool3d_with_index(x, 2, 2, 0, 1, false, false, false, DType::i64);
}

const std::map<std::string, Kernel>& formulas() {
  using V = const Value&;
  static const std::map<std::string, Kernel> all = {
      {"threshold_grad", fuse([](V grad, V x) { return ops::threshold_grad_v2_d(grad, x, 1.0); })},
      {"bias_gelu", fuse(&bias_gelu)},
      {"swiglu", fuse([](V a, V b) { return a * sigmoid(a) * b; })},
      {"logaddexp", fuse(&logaddexp)},
      {"adamw", fuse(&adamw)},
      {"bias_gelu_grad",
       Kernel(gradient_of(fuse(&bias_gelu).graph({{DType::bf16, {2, 2}}, {DType::bf16, {2}}})))},
      {"dequantize", fuse([](V x, V scale) { return x * scale; })},
      {"matmul", fuse([](V x, V y) { return ops::matmul(x, y); })},
      {"matmul_gelu", fuse([](V x, V y, V bias) { return ops::gelu(ops::addmm(bias, x, y)); })},
      {"max_pool2d", fuse(&max_pool2d)},
      {"max_pool3d", fuse(&max_pool3d)},
      {"max_pool2d_grad", Kernel(gradient_of(fuse([](V x) {
                                               return max_pool2d(x)[0];
                                             }).graph({{DType::f32, {1, 1, 3, 3}}})))},
      {"gumbel_softmax", fuse([](V x) { return ops::gumbel_softmax(x)[0]; })},
      {"gumbel_hard", fuse([](V x) { return ops::gumbel_softmax(x, 1.0, true)[0]; })},
      {"gumbel_columns", fuse([](V x) { return ops::gumbel_softmax(x, 1.0, false, 0)[0]; })},
      {"accuracy", fuse([](V x, V label) { return ops::accuracy(x, label, 5, false)[1]; })},
      {"sum_rows", fuse([](V x) { return sum(x, {1}); })},
      {"sum_columns", fuse([](V x) { return sum(x, {0}); })},
      {"rms_norm", fuse(&rms_norm)},
      {"softmax", fuse([](V x) { return ops::softmax(x); })},
      {"logsumexp", fuse([](V x) { return ops::logsumexp(x, -1); })}};
  return all;
}

struct ForeignTensor {
  void* data;
  const char* dtype;
  int64_t rank;
  const int64_t* shape;
  const int64_t* strides;
};

std::vector<Tensor> views_of(const ForeignTensor* tensors, int count, Device device) {
  std::vector<Tensor> views;
  for (const ForeignTensor& each : std::span(tensors, count)) {
    views.push_back(Tensor::view(each.data, detail::find_dtype(each.dtype).value(),
                                 std::span(each.shape, each.rank),
                                 std::span(each.strides, each.rank), device));
  }
  return views;
}

// A rehearsal's tensors are on the CPU, and its GPU is simulated.
void run_by_copying(const Kernel& kernel, const std::vector<Tensor>& outputs,
                    const std::vector<Tensor>& inputs) {
  const auto on_gpu = [](std::vector<Tensor> tensors) {
    for (Tensor& tensor : tensors) tensor = tensor.to(Device::cuda(0));
    return tensors;
  };
  const std::vector<Tensor> results = on_gpu(outputs);
  kernel.into(results, on_gpu(inputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::memcpy(outputs[i].data(), results[i].to(Device::cpu()).data(),
                outputs[i].size() * size_of(outputs[i].dtype()));
  }
}

}  // namespace

/// The tensors are the inputs, then the dense outputs. Gives null, or what went wrong.
extern "C" const char* run_formula(const char* name, const ForeignTensor* tensors, int input_count,
                                   int output_count, bool on_gpu, void* stream) {
  static std::string problem;
  try {
    const Device device = on_gpu ? Device::cuda(0) : Device::cpu();
    const std::vector<Tensor> inputs = views_of(tensors, input_count, device);
    const std::vector<Tensor> outputs = views_of(tensors + input_count, output_count, device);
    if (on_gpu) {
      formulas().at(name).into(outputs, inputs, {}, {.stream = stream});
    } else {
      run_by_copying(formulas().at(name), outputs, inputs);
    }
    return nullptr;
  } catch (const std::exception& error) {
    problem = error.what();
    return problem.c_str();
  }
}
