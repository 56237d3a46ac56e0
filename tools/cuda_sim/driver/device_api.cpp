// Entry points for initialisation, errors, devices and contexts.
#include <cstdio>

#include "driver/queue.h"

namespace cuda_sim {
namespace {

constexpr Architecture kArchitectures[] = {{75, 40, 1024, 16, 64, 4096, 5001000, 256},
                                           {80, 108, 2048, 32, 164, 40960, 1215000, 5120},
                                           {86, 72, 1536, 16, 100, 6144, 6251000, 384},
                                           {89, 58, 1536, 24, 100, 49152, 6251000, 192},
                                           {90, 132, 2048, 32, 228, 51200, 2619000, 5120},
                                           {100, 148, 2048, 32, 228, 129024, 3996000, 7680},
                                           {120, 170, 1536, 24, 100, 98304, 14001000, 512}};

struct ErrorText {
  int result;
  const char *name, *description;
};

constexpr ErrorText kErrorTexts[] = {{0, "CUDA_SUCCESS", "no error"},
#define CUDA_SIM_TEXT(constant, name, value, description) {value, "CUDA_ERROR_" #name, description},
                                     CUDA_SIM_ERRORS(CUDA_SIM_TEXT)
#undef CUDA_SIM_TEXT
};

Result error_text(int result, const char* ErrorText::* field, const char** text) {
  if (text == nullptr) return kInvalidValue;
  *text = nullptr;
  for (const ErrorText& known : kErrorTexts) {
    if (known.result == result) *text = known.*field;
  }
  return *text == nullptr ? kInvalidValue : kSuccess;
}

int device_attribute(int attribute, int device) {
  const Architecture& gpu = *driver().architecture;
  const std::pair<int, int> attributes[] = {
      {/*MAX_THREADS_PER_BLOCK*/ 1, 1024},
      {/*MAX_BLOCK_DIM_X*/ 2, kLargestBlock[0]},
      {/*MAX_BLOCK_DIM_Y*/ 3, kLargestBlock[1]},
      {/*MAX_BLOCK_DIM_Z*/ 4, kLargestBlock[2]},
      {/*MAX_GRID_DIM_X*/ 5, kLargestGrid[0]},
      {/*MAX_GRID_DIM_Y*/ 6, kLargestGrid[1]},
      {/*MAX_GRID_DIM_Z*/ 7, kLargestGrid[2]},
      {/*MAX_SHARED_MEMORY_PER_BLOCK*/ 8, kDefaultSharedBytes},
      {/*TOTAL_CONSTANT_MEMORY*/ 9, 65536},
      {/*WARP_SIZE*/ 10, kWarpSize},
      {/*MAX_REGISTERS_PER_BLOCK*/ 12, 65536},
      {/*CLOCK_RATE*/ 13, 1500000},
      {/*MULTIPROCESSOR_COUNT*/ 16, gpu.multiprocessors},
      {/*KERNEL_EXEC_TIMEOUT*/ 17, 0},
      {/*INTEGRATED*/ 18, 0},
      {/*COMPUTE_MODE*/ 20, 0},
      {/*CONCURRENT_KERNELS*/ 31, 1},
      {/*PCI_BUS_ID*/ 33, device + 1},
      {/*PCI_DEVICE_ID*/ 34, 0},
      {/*MEMORY_CLOCK_RATE*/ 36, gpu.memory_khz},
      {/*GLOBAL_MEMORY_BUS_WIDTH*/ 37, gpu.memory_bus_bits},
      {/*L2_CACHE_SIZE*/ 38, gpu.l2_kib * 1024},
      {/*MAX_THREADS_PER_MULTIPROCESSOR*/ 39, gpu.threads_per_multiprocessor},
      {/*UNIFIED_ADDRESSING*/ 41, 1},
      {/*COMPUTE_CAPABILITY_MAJOR*/ 75, gpu.arch / 10},
      {/*COMPUTE_CAPABILITY_MINOR*/ 76, gpu.arch % 10},
      {/*MAX_SHARED_MEMORY_PER_MULTIPROCESSOR*/ 81, gpu.shared_kib_per_multiprocessor * 1024},
      {/*MAX_REGISTERS_PER_MULTIPROCESSOR*/ 82, 65536},
      {/*MANAGED_MEMORY*/ 83, 0},
      {/*COOPERATIVE_LAUNCH*/ 95, 0},
      {/*MAX_SHARED_MEMORY_PER_BLOCK_OPTIN*/ 97, gpu.shared_bytes_per_block()},
      {/*MAX_BLOCKS_PER_MULTIPROCESSOR*/ 106, gpu.blocks_per_multiprocessor},
      {/*RESERVED_SHARED_MEMORY_PER_BLOCK*/ 111, gpu.reserved_shared_bytes()},
      {/*MEMORY_POOLS_SUPPORTED*/ 115, driver().settings.pools ? 1 : 0}};
  for (const auto& [known, value] : attributes) {
    if (known == attribute) return value;
  }
  fail(kInvalidValue, "the simulator does not know device attribute ", attribute);
}

void initialise() {
  Driver& state = driver();
  if (state.architecture != nullptr) return;
  if (state.settings.devices == 0) fail(kNoDevice);
  for (const Architecture& known : kArchitectures) {
    if (known.arch == state.settings.arch) state.architecture = &known;
  }
  if (state.architecture == nullptr) {
    fail(kInvalidValue, "TILEDAG_SIM_ARCH must be 75, 80, 86, 89, 90, 100 or 120");
  }
  for (int device = 0; device < state.settings.devices; ++device) {
    Context& context = state.contexts.emplace_back();
    context.device = device;
    context.pool = &state.pools.emplace_back(Pool{.device = device});
    context.legacy_stream.context = &context;
  }
}

// The last release takes the context's memory and its error with it.
void release_context(Context& context) {
  if (context.references == 0) fail(kInvalidContext, "the primary context is not retained");
  if (--context.references > 0) return;
  finish(context);
  std::vector<u64> starts;
  for (const auto& [start, allocation] : driver().memory.allocations()) {
    if (allocation.device == context.device) starts.push_back(start);
  }
  for (const u64 start : starts) driver().memory.release(start);
  context.pool->used = 0;
  context.error = kSuccess;
}

}  // namespace

CUDA_SIM_EXPORT cuInit(unsigned flags) {
  return api(
      __func__,
      [&] {
        if (flags != 0) fail(kInvalidValue, "the flags must be 0");
        initialise();
      },
      Needs::kNothing);
}

CUDA_SIM_EXPORT cuDriverGetVersion(int* version) {
  return api(
      __func__, [&] { output(version) = driver().settings.driver_version; }, Needs::kNothing);
}

CUDA_SIM_EXPORT cuGetErrorName(int result, const char** name) {
  return error_text(result, &ErrorText::name, name);
}

CUDA_SIM_EXPORT cuGetErrorString(int result, const char** description) {
  return error_text(result, &ErrorText::description, description);
}

CUDA_SIM_EXPORT cuDeviceGetCount(int* count) {
  return api(__func__, [&] { output(count) = driver().settings.devices; });
}

CUDA_SIM_EXPORT cuDeviceGet(int* device, int ordinal) {
  return api(__func__, [&] { output(device) = context_of_device(ordinal).device; });
}

CUDA_SIM_EXPORT cuDeviceGetName(char* name, int length, int device) {
  return api(__func__, [&] {
    context_of_device(device);
    if (length <= 0) fail(kInvalidValue, "the name has no room");
    std::snprintf(&output(name), length, "Simulated sm_%d", driver().settings.arch);
  });
}

CUDA_SIM_EXPORT cuDeviceGetAttribute(int* value, int attribute, int device) {
  return api(__func__, [&] {
    output(value) = device_attribute(attribute, context_of_device(device).device);
  });
}

CUDA_SIM_EXPORT cuDeviceTotalMem_v2(size_t* bytes, int device) {
  return api(__func__, [&] {
    context_of_device(device);
    output(bytes) = driver().settings.memory_bytes;
  });
}

CUDA_SIM_EXPORT cuDeviceCanAccessPeer(int* can, int device, int peer) {
  return api(__func__, [&] {
    context_of_device(device);
    context_of_device(peer);
    output(can) = 0;
  });
}

CUDA_SIM_EXPORT cuDevicePrimaryCtxRetain(Context** context, int device) {
  return api(__func__, [&] {
    output(context) = &context_of_device(device);
    ++(*context)->references;
  });
}

CUDA_SIM_EXPORT cuDevicePrimaryCtxRelease_v2(int device) {
  return api(__func__, [&] { release_context(context_of_device(device)); });
}

CUDA_SIM_EXPORT cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  return api(__func__, [&] {
    output(active) = context_of_device(device).references > 0 ? 1 : 0;
    output(flags) = 0;
  });
}

CUDA_SIM_EXPORT cuCtxGetCurrent(Context** context) {
  return api(__func__, [&] {
    const auto& contexts = this_thread().contexts;
    output(context) = contexts.empty() ? nullptr : contexts.back();
  });
}

CUDA_SIM_EXPORT cuCtxSetCurrent(Context* context) {
  return api(__func__, [&] {
    auto& contexts = this_thread().contexts;
    if (context != nullptr) checked_context(context);
    if (!contexts.empty()) contexts.pop_back();
    if (context != nullptr) contexts.push_back(context);
  });
}

CUDA_SIM_EXPORT cuCtxPushCurrent_v2(Context* context) {
  return api(__func__, [&] { this_thread().contexts.push_back(&checked_context(context)); });
}

CUDA_SIM_EXPORT cuCtxPopCurrent_v2(Context** context) {
  return api(__func__, [&] {
    auto& contexts = this_thread().contexts;
    if (contexts.empty()) fail(kInvalidContext, "this thread has no current context");
    if (context != nullptr) *context = contexts.back();
    contexts.pop_back();
  });
}

CUDA_SIM_EXPORT cuCtxGetDevice(int* device) {
  return api(__func__, [&] {
    if (this_thread().contexts.empty()) fail(kInvalidContext);
    output(device) = this_thread().contexts.back()->device;
  });
}

CUDA_SIM_EXPORT cuCtxSynchronize() {
  return api(__func__, [] { synchronize(current_context()); });
}

}  // namespace cuda_sim
