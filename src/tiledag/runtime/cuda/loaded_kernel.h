#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include <tiledag/runtime/cuda/gpu.h>
#include <tiledag/runtime/cuda/nvrtc.h>

namespace tiledag::detail {

/// A kernel in a module of its own, on one GPU.
class LoadedKernel {
 public:
  /// Loads the cubin, or the PTX where there is none or the driver cannot use it.
  LoadedKernel(const Gpu& gpu, const CudaImage& image, const std::string& entry);
  LoadedKernel(const LoadedKernel&) = delete;
  LoadedKernel& operator=(const LoadedKernel&) = delete;
  /// The module is unloaded later, when another kernel first runs: a destructor may run in the
  /// middle of a capture. One that was launched under capture stays for ever, as graphs refer to
  /// it.
  ~LoadedKernel();

  /// `parameters` points at each of the kernel's parameters. Takes no lock, allocates nothing, and
  /// does not wait.
  void launch(uint32_t blocks, uint32_t threads, void** parameters, void* stream) const {
    launch({blocks, 1, 1}, threads, 0, parameters, stream);
  }
  /// The same, with dynamic shared memory. It takes a lock if that is more than ever before.
  void launch(std::array<uint32_t, 3> grid, uint32_t threads, uint32_t shared_bytes,
              void** parameters, void* stream) const;

  /// The address of one of the module's variables.
  void* variable(const char* name) const;

 private:
  void allow_shared_bytes(uint32_t bytes) const;

  const Gpu& gpu_;
  /// Of one, so that it can be retired without allocating.
  std::list<cu::Module> module_ = {nullptr};
  cu::Function function_ = nullptr;
  mutable std::atomic<bool> was_captured_ = false;
  mutable std::atomic<bool> has_run_ = false;
  mutable std::atomic<uint32_t> allowed_shared_bytes_ = 0;
  mutable std::mutex allowance_mutex_;
};

/// One of the runtime's own kernels, in a new module.
std::unique_ptr<LoadedKernel> load_source(Device device, const std::string& source,
                                          const std::string& entry);

}  // namespace tiledag::detail
