// The C functions that native.py calls. Each gives the seconds that `calls` calls took.

#include <algorithm>
#include <chrono>

#include <tiledag/ops/library/threshold_grad_v2_d.h>

#include "roofline.h"

namespace tiledag::bench {

extern "C" {

double tiledag_bench_threshold_grad(const float* grads, const float* xs, float* results,
                                    int64_t count, bool into, int64_t calls) {
  const Tensor grad = Tensor::view(grads, {count});
  const Tensor x = Tensor::view(xs, {count});
  const Tensor output = Tensor::view(results, {count});
  if (!into) std::copy_n(ops::threshold_grad_v2_d(grad, x, 1.0).data<float>(), count, results);

  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < calls; ++i) {
    if (into) {
      ops::threshold_grad_v2_d.into(output, grad, x, 1.0);
    } else {
      ops::threshold_grad_v2_d(grad, x, 1.0);
    }
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The streams are the inputs, then the outputs.
double tiledag_bench_roofline(const Stream* streams, size_t inputs, size_t outputs, int threads,
                              bool streaming, int64_t calls) {
  return time_roofline({streams, inputs}, {streams + inputs, outputs}, {threads, streaming}, calls);
}

double tiledag_bench_fma_peak(int64_t multiply_adds, int threads, int64_t calls) {
  return time_fma_peak(multiply_adds, threads, calls);
}

}  // extern "C"

}  // namespace tiledag::bench
