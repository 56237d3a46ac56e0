#pragma once

// A process loads the driver and NVRTC once, so each of these tests has a process of its own.

#include <dlfcn.h>

#include <string>
#include <vector>

#include <gmock/gmock.h>

#include <cuda_sim/control.h>
#include <tiledag/runtime/cuda/driver.h>
#include <tiledag/tiledag.h>

/// Runs the rest of the test in a new process, on the simulated driver, with variables such as
/// "TILEDAG_SIM_ARCH=75". It is skipped where there is no NVRTC.
#define IN_FRESH_PROCESS(...) \
  if (!tiledag::fresh::enter({__VA_ARGS__})) return

/// One of the functions of cuda_sim/control.h.
#define SIMULATOR(function) \
  reinterpret_cast<decltype(&(function))>(tiledag::fresh::driver_symbol(#function))

namespace tiledag::fresh {

/// True in the new process. In the old one it reports the new one's outcome, and is false.
bool enter(const std::vector<std::string>& variables);

void* driver_symbol(const char* name);
TiledagSimCounters counters();

/// Calls the driver as an application would. The arguments must have the parameters' types.
template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  EXPECT_EQ(reinterpret_cast<int (*)(Arguments...)>(driver_symbol(name))(arguments...), 0) << name;
}

/// Makes a GPU's primary context current, as the CUDA runtime does.
void* make_current(int gpu);
void* current_context();
/// Of the current context. A stream that is not blocking is not ordered with the default one.
void* new_stream(bool blocking = false);

/// In the strictest mode, which refuses every call that a graph could not replay.
void begin_capture(void* stream);
/// Gives an executable graph.
void* end_capture(void* stream);

Tensor upload(std::vector<float> values, Device device = Device::cuda(0), void* stream = nullptr);
std::vector<float> download(const Tensor& tensor, void* stream = nullptr);

/// x * scale
Kernel scaling_kernel();

template <class... Parts>
auto is_refused_with(Parts... parts) {
  return testing::ThrowsMessage<Error>(testing::AllOf(testing::HasSubstr(parts)...));
}

}  // namespace tiledag::fresh
