// Entry points for modules, functions and launches.
#include <algorithm>
#include <cstdio>
#include <cstring>

#include "driver/queue.h"
#include "machine/executor.h"

namespace cuda_sim {
namespace {

// The newest PTX that a driver reads: 85 for version 8.5.
int newest_ptx(int driver_version) {
  const int major = driver_version / 1000, minor = driver_version % 1000 / 10;
  // CUDA 12.6 brought no new version.
  return (major - 4) * 10 + (major == 12 && minor >= 6 ? minor - 1 : minor);
}

void* load(const void* image) {
  Context& context = current_context();
  const auto* text = static_cast<const char*>(image);
  if (text == nullptr) fail(kInvalidValue, "the image is null");
  const bool is_cubin = std::strncmp(text, "\177ELF", 4) == 0;
  const bool is_fatbin = std::strncmp(text, "\x50\xED\x55\xBA", 4) == 0;
  if (is_cubin || is_fatbin) fail(kNoBinaryForGpu);
  const Settings& settings = driver().settings;
  auto module = std::make_shared<LoadedModule>();
  module->context = &context;
  module->ptx = text;
  module->code = load_module(
      text, {context.device, settings.arch, newest_ptx(settings.driver_version)}, driver().memory);
  for (const auto& [name, kernel] : module->code.kernels) {
    const Function function{&kernel, module.get(),
                            kDefaultSharedBytes - static_cast<int>(kernel.shared_bytes)};
    driver().functions.insert(&module->functions.emplace(name, function).first->second);
  }
  ++driver().counters.module_loads;
  return driver().modules.add(std::move(module));
}

// A log's buffer is one option, and its size another, which comes back as the bytes used.
void write_log(std::span<const int> options, void** values, int buffer_option,
               const std::string& text) {
  const auto buffer = std::find(options.begin(), options.end(), buffer_option);
  const auto size = std::find(options.begin(), options.end(), buffer_option + 1);
  if (buffer == options.end() || size == options.end()) return;
  void*& room = values[size - options.begin()];
  const size_t bytes = static_cast<unsigned>(reinterpret_cast<uintptr_t>(room));
  if (bytes == 0) return;
  std::snprintf(static_cast<char*>(values[buffer - options.begin()]), bytes, "%s", text.c_str());
  room = reinterpret_cast<void*>(std::min(text.size(), bytes - 1));
}

Function& checked_function(Function* function) {
  if (!driver().functions.contains(function)) fail(kInvalidHandle, "the function is not loaded");
  return *function;
}

int resident_blocks(const Function& function, int threads, size_t dynamic_shared_bytes) {
  const Architecture& gpu = *driver().architecture;
  if (threads <= 0) fail(kInvalidValue, "a block needs threads");
  if (threads > static_cast<int>(function.kernel->max_threads) ||
      dynamic_shared_bytes > static_cast<size_t>(function.max_dynamic_shared_bytes)) {
    return 0;
  }
  const u64 shared =
      function.kernel->shared_bytes + dynamic_shared_bytes + gpu.reserved_shared_bytes();
  return static_cast<int>(
      std::min({static_cast<u64>(gpu.blocks_per_multiprocessor),
                gpu.threads_per_multiprocessor / align_up(threads, kWarpSize),
                gpu.shared_kib_per_multiprocessor * 1024 / std::max<u64>(shared, 1)}));
}

void check_shape(const Function& function, const Launch& launch) {
  const Kernel& kernel = *function.kernel;
  const auto refuse = [&](auto... why) {
    fail(kInvalidValue, "illegal launch of ", kernel.name, ": ", why...);
  };
  for (int axis = 0; axis < 3; ++axis) {
    if (launch.grid[axis] == 0 || launch.grid[axis] > kLargestGrid[axis]) {
      refuse("the grid's ", "xyz"[axis], " is ", launch.grid[axis], ", not 1 to ",
             kLargestGrid[axis]);
    }
    if (launch.block[axis] == 0 || launch.block[axis] > kLargestBlock[axis]) {
      refuse("the block's ", "xyz"[axis], " is ", launch.block[axis], ", not 1 to ",
             kLargestBlock[axis]);
    }
  }
  if (volume(launch.block) > kernel.max_threads) {
    refuse(volume(launch.block), " threads in a block, and the limit is ", kernel.max_threads);
  }
  if (kernel.required_block && *kernel.required_block != launch.block) {
    refuse("the block is not the one that the kernel requires");
  }
  if (launch.dynamic_shared_bytes > static_cast<uint32_t>(function.max_dynamic_shared_bytes)) {
    refuse(launch.dynamic_shared_bytes, " bytes of dynamic shared memory, and the limit is ",
           function.max_dynamic_shared_bytes);
  }
}

std::vector<uint8_t> gather_params(const Kernel& kernel, void** params, void** extra) {
  constexpr uintptr_t kBufferPointer = 1, kBufferSize = 2;
  std::vector<uint8_t> bytes(kernel.param_bytes);
  if (params != nullptr && extra != nullptr) fail(kInvalidValue, "parameters are given twice");
  if (params != nullptr) {
    for (const auto& [start, size] : kernel.params) std::memcpy(&bytes[start], *params++, size);
    return bytes;
  }
  const uint8_t* buffer = nullptr;
  size_t size = 0;
  for (; extra != nullptr && extra[0] != nullptr; extra += 2) {
    const auto key = reinterpret_cast<uintptr_t>(extra[0]);
    if (key != kBufferPointer && key != kBufferSize) fail(kInvalidValue, "unknown key in 'extra'");
    if (key == kBufferPointer) buffer = static_cast<const uint8_t*>(extra[1]);
    if (key == kBufferSize) size = *static_cast<const size_t*>(extra[1]);
  }
  if (size != bytes.size() || (buffer == nullptr && size > 0)) {
    fail(size > bytes.size() ? kLaunchOutOfResources : kInvalidValue, "illegal launch of ",
         kernel.name, ": it takes ", bytes.size(), " bytes of parameters, and was given ", size);
  }
  std::copy_n(buffer, size, bytes.begin());
  return bytes;
}

enum FunctionAttribute : int {
  kMaxThreads,
  kSharedBytes,
  kConstBytes,
  kLocalBytes,
  kRegisters,
  kPtxVersion,
  kBinaryVersion,
  kCacheModeCa,
  kMaxDynamicSharedBytes,
  kCarveout,
};

int function_attribute(const Function& function, int attribute) {
  switch (attribute) {
    case kMaxThreads: return static_cast<int>(function.kernel->max_threads);
    case kSharedBytes: return static_cast<int>(function.kernel->shared_bytes);
    case kLocalBytes: return static_cast<int>(function.kernel->local_bytes);
    case kPtxVersion: return function.module->code.target;
    case kBinaryVersion: return driver().settings.arch;
    case kMaxDynamicSharedBytes: return function.max_dynamic_shared_bytes;
    case kCarveout: return function.carveout;
    // Registers and constant banks are assigned by ptxas, which does not run here.
    case kRegisters:
    case kConstBytes:
    case kCacheModeCa: return 0;
    default: fail(kInvalidValue, "the simulator does not know function attribute ", attribute);
  }
}

}  // namespace

CUDA_SIM_EXPORT cuModuleLoadData(void** module, const void* image) {
  return api(__func__, [&] { output(module) = load(image); });
}

CUDA_SIM_EXPORT cuModuleLoadDataEx(void** module, const void* image, unsigned count,
                                   const int* options, void** values) {
  return api(__func__, [&] {
    constexpr int kInfoLog = 3, kErrorLog = 5;
    write_log({options, count}, values, kInfoLog, "");
    try {
      output(module) = load(image);
    } catch (const Fault& fault) {
      write_log({options, count}, values, kErrorLog, fault.text);
      throw;
    }
    write_log({options, count}, values, kErrorLog, "");
  });
}

CUDA_SIM_EXPORT cuModuleUnload(void* handle) {
  return api(__func__, [&] {
    const LoadedModule& module = *driver().modules.at(handle);
    // It waits for the device as the legacy stream does, which a capture does not allow.
    refuse_if_unsafe_in_capture();
    mark(module.context->legacy_stream);
    finish(*module.context);
    for (const auto& [name, function] : module.functions) driver().functions.erase(&function);
    for (const auto& [name, address] : module.code.variables) driver().memory.release(address);
    driver().modules.remove(handle);
    ++driver().counters.module_unloads;
  });
}

CUDA_SIM_EXPORT cuModuleGetFunction(Function** function, void* module, const char* name) {
  return api(__func__, [&] {
    auto& functions = driver().modules.at(module)->functions;
    const auto found = functions.find(&output(name));
    if (found == functions.end()) fail(kNotFound);
    output(function) = &found->second;
  });
}

CUDA_SIM_EXPORT cuModuleGetGlobal_v2(u64* address, size_t* bytes, void* module, const char* name) {
  return api(__func__, [&] {
    const auto& variables = driver().modules.at(module)->code.variables;
    const auto found = variables.find(&output(name));
    if (found == variables.end()) fail(kNotFound);
    if (address != nullptr) *address = found->second;
    if (bytes != nullptr) *bytes = driver().memory.holding(found->second, 1).size;
  });
}

CUDA_SIM_EXPORT cuFuncGetAttribute(int* value, int attribute, Function* function) {
  return api(__func__,
             [&] { output(value) = function_attribute(checked_function(function), attribute); });
}

CUDA_SIM_EXPORT cuFuncSetAttribute(Function* handle, int attribute, int value) {
  return api(__func__, [&] {
    Function& function = checked_function(handle);
    const int room = driver().architecture->shared_bytes_per_block() -
                     static_cast<int>(function.kernel->shared_bytes);
    if (attribute == kMaxDynamicSharedBytes && value >= 0 && value <= room) {
      function.max_dynamic_shared_bytes = value;
    } else if (attribute == kCarveout && value >= -1 && value <= 100) {
      function.carveout = value;
    } else {
      fail(kInvalidValue, "function attribute ", attribute, " cannot be set to ", value);
    }
  });
}

CUDA_SIM_EXPORT cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Function* function,
                                                            int threads,
                                                            size_t dynamic_shared_bytes) {
  return api(__func__, [&] {
    current_context();
    output(blocks) = resident_blocks(checked_function(function), threads, dynamic_shared_bytes);
  });
}

CUDA_SIM_EXPORT cuOccupancyMaxPotentialBlockSize(int* grid, int* block, Function* function,
                                                 size_t (*shared_bytes_for)(int),
                                                 size_t dynamic_shared_bytes, int limit) {
  return api(__func__, [&] {
    current_context();
    int best_blocks = 0, best_threads = 0;
    for (int threads = limit > 0 ? std::min(limit, 1024) : 1024; threads > 0;
         threads = (threads - 1) / kWarpSize * kWarpSize) {
      const size_t shared =
          shared_bytes_for != nullptr ? shared_bytes_for(threads) : dynamic_shared_bytes;
      const int blocks = resident_blocks(checked_function(function), threads, shared);
      if (blocks * threads <= best_blocks * best_threads) continue;
      best_blocks = blocks;
      best_threads = threads;
    }
    output(grid) = best_blocks * driver().architecture->multiprocessors;
    output(block) = best_threads;
  });
}

CUDA_SIM_EXPORT cuLaunchKernel(Function* handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                               unsigned block_x, unsigned block_y, unsigned block_z,
                               unsigned dynamic_shared_bytes, void* stream_handle, void** params,
                               void** extra) {
  return api(__func__, [&] {
    const Context& context = current_context();
    const Function& function = checked_function(handle);
    Stream& stream = stream_at(stream_handle);
    if (function.module->context != &context || stream.context != &context) {
      fail(kInvalidHandle, "the function and the stream must belong to the current context");
    }
    Launch launch{{grid_x, grid_y, grid_z}, {block_x, block_y, block_z},
                  dynamic_shared_bytes,     gather_params(*function.kernel, params, extra),
                  context.device,           driver().settings.step_limit};
    check_shape(function, launch);
    if (driver().receive_launch != nullptr) {
      const TiledagSimLaunch diverted = {function.module->ptx.c_str(),
                                         {grid_x, grid_y, grid_z},
                                         {block_x, block_y, block_z},
                                         launch.params.data(),
                                         launch.params.size()};
      return driver().receive_launch(&diverted);
    }
    auto run = [launch = std::move(launch), kernel = function.kernel,
                module = function.module->weak_from_this()] {
      if (module.expired())
        fail(kLaunchFailed, "a graph launches a kernel whose module was unloaded");
      execute(*kernel, launch, driver().memory, driver().counters);
    };
    enqueue(stream, std::move(run), true);
  });
}

}  // namespace cuda_sim
