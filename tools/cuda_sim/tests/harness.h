// Compiling, loading and launching, for the simulator's own tests.
#pragma once

#include <cuda.h>
#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "control.h"

#define ASSERT_OK(call) ASSERT_EQ(call, CUDA_SUCCESS)
#define EXPECT_OK(call) EXPECT_EQ(call, CUDA_SUCCESS)

namespace cuda_sim {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

// Two sm_120 devices, which run PTX for any target. The first one's context is current.
class Simulator : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;
};

int nvrtc_version();  // 1208 for 12.8

// CUDA C++ to PTX, by NVRTC. KERNEL stands for `extern "C" __global__ void`.
std::string compile(const std::string& source, int arch = 90,
                    const std::vector<const char*>& more_options = {});

// A module whose kernel k(u64 p) has `body`, on line 8. It starts with the parameter in %p and the
// thread's index in %t, and has the registers %q0-3 (predicates), %h0-3, %r0-7 and %d0-3.
std::string ptx_with_body(const std::string& body, int arch = 90);

CUmodule load(const std::string& ptx);
CUfunction function(CUmodule module, const char* name = "k");
TiledagSimCounters counters();

template <class T>
class Buffer {
 public:
  explicit Buffer(size_t count) : count_(count) {
    EXPECT_OK(cuMemAlloc(&address, count * sizeof(T)));
  }
  explicit Buffer(const std::vector<T>& values) : Buffer(values.size()) {
    EXPECT_OK(cuMemcpyHtoD(address, values.data(), count_ * sizeof(T)));
    EXPECT_OK(cuCtxSynchronize());
  }
  Buffer(size_t count, T value) : Buffer(std::vector<T>(count, value)) {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { cuMemFree(address); }

  std::vector<T> read() const {
    std::vector<T> values(count_);
    EXPECT_OK(cuMemcpyDtoH(values.data(), address, count_ * sizeof(T)));
    return values;
  }

  CUdeviceptr address = 0;

 private:
  size_t count_;
};

struct Shape {
  unsigned blocks = 1, threads = 1, shared_bytes = 0;
  CUstream stream = nullptr;
};

template <class... Args>
CUresult launch(CUfunction kernel, Shape shape, Args... args) {
  void* params[] = {&args..., nullptr};
  return cuLaunchKernel(kernel, shape.blocks, 1, 1, shape.threads, 1, 1, shape.shared_bytes,
                        shape.stream, params, nullptr);
}

// Clears the counters and any earlier fault, launches, and waits.
template <class... Args>
CUresult run(CUfunction kernel, Shape shape, Args... args) {
  tiledag_sim_reset();
  const CUresult result = launch(kernel, shape, args...);
  return result != CUDA_SUCCESS ? result : cuCtxSynchronize();
}

}  // namespace cuda_sim
