// The C functions that shim.py calls. Those that can fail give null or false, and leave a message.

#include <algorithm>
#include <chrono>
#include <exception>
#include <string>

#include <tiledag/dag/element.h>
#include <tiledag/runtime/code_cache.h>

#include "formulas.h"
#include "roofline.h"

namespace tiledag::bench {

struct Operand {
  void* data;
  const char* dtype;
  int64_t rank;
  const int64_t* shape;
  const int64_t* strides;
};

/// A formula with its operands.
struct Job {
  Formula formula;
  std::vector<Tensor> inputs;
  Tensor output;
};

namespace {

std::string last_error;

Tensor tensor_of(const Operand& operand) {
  return Tensor::view(operand.data, detail::find_dtype(operand.dtype).value(),
                      std::span(operand.shape, operand.rank),
                      std::span(operand.strides, operand.rank));
}

template <class Work>
bool succeeds(Work work) {
  try {
    work();
    return true;
  } catch (const std::exception& error) {
    last_error = error.what();
    return false;
  }
}

}  // namespace

extern "C" {

const char* tiledag_bench_error() { return last_error.c_str(); }

int64_t tiledag_bench_compiles() { return detail::compile_count(); }

/// The operands are the inputs, then the output.
Job* tiledag_bench_bind(const char* formula, const Operand* operands, int64_t input_count) {
  Job* job = nullptr;
  succeeds([&] {
    std::vector<Tensor> inputs;
    for (const Operand& input : std::span(operands, input_count))
      inputs.push_back(tensor_of(input));
    job = new Job{find_formula(formula), inputs, tensor_of(operands[input_count])};
  });
  return job;
}

void tiledag_bench_release(Job* job) { delete job; }

/// Allocates a result and drops it, as the peers do.
bool tiledag_bench_call(const Job* job) {
  return succeeds([&] { job->formula.call(job->inputs); });
}

/// As tiledag_bench_call, and copies the result to the job's output.
bool tiledag_bench_fetch(const Job* job) {
  return succeeds([&] {
    const Tensor result = job->formula.call(job->inputs);
    const Tensor& output = job->output;
    if (result.dtype() != output.dtype() || result.shape() != output.shape() ||
        result.strides() != output.strides()) {
      throw Error("the result does not have the expected dtype and layout");
    }
    std::copy_n(static_cast<const char*>(result.data()), result.size() * size_of(result.dtype()),
                static_cast<char*>(output.data()));
  });
}

/// Calls with no Python between them.
bool tiledag_bench_time(const Job* job, bool into, int64_t calls, double* seconds) {
  return succeeds([&] {
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < calls; ++i) {
      if (into) {
        job->formula.into(job->output, job->inputs);
      } else {
        job->formula.call(job->inputs);
      }
    }
    *seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  });
}

bool tiledag_bench_roofline(const Stream* streams, int64_t input_count, int threads, bool streaming,
                            int64_t calls, double* seconds) {
  return succeeds([&] {
    *seconds = time_roofline({streams, static_cast<size_t>(input_count)}, streams[input_count],
                             {threads, streaming}, calls);
  });
}

}  // extern "C"

}  // namespace tiledag::bench
