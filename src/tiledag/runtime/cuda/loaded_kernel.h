#pragma once

#include <atomic>
#include <cstdint>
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
  void launch(uint32_t blocks, uint32_t threads, void** parameters, void* stream) const;

 private:
  const Gpu& gpu_;
  cu::Module module_ = nullptr;
  cu::Function function_ = nullptr;
  mutable std::atomic<bool> was_captured_ = false;
  mutable std::atomic<bool> has_run_ = false;
};

}  // namespace tiledag::detail
