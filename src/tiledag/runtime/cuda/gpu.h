#pragma once

#include <atomic>
#include <cstdint>
#include <new>
#include <string>
#include <vector>

#include <tiledag/runtime/cuda/driver.h>
#include <tiledag/runtime/process/fork.h>
#include <tiledag/runtime/tensor/tensor.h>

namespace tiledag::detail {

/// What can be known of a GPU without making a context on it.
struct GpuProperties {
  int handle = 0;
  std::string name;
  int architecture = 0;
  int multiprocessors = 0;
  int shared_bytes = 0;  ///< the most that a block can ask for
  int64_t memory_bytes = 0;
  bool has_memory_pools = false;
};
GpuProperties query_gpu(Device device);

/// Throws Error for a GPU that is too old for tiledag's kernels.
void check_architecture(const GpuProperties& gpu);

/// One object for each GPU, made on first use and never destroyed. Finding it takes no lock.
template <class T>
T& for_gpu(Device device) {
  static ForkSafeMutex mutex;
  static auto& slots = *new std::vector<std::atomic<T*>>(CudaDriver::get().gpu_count());
  const size_t index = device.index();
  if (index >= slots.size()) query_gpu(device);  // which refuses it
  if (T* known = slots[index].load(std::memory_order_acquire)) return *known;
  const std::lock_guard lock(mutex);
  if (slots[index] == nullptr) slots[index] = new T(device);
  return *slots[index];
}

/// A GPU and its primary context: the one that the CUDA runtime and PyTorch use too.
struct Gpu {
  static const Gpu& get(Device device) { return for_gpu<Gpu>(device); }
  explicit Gpu(Device device);

  /// Whether work on the stream would now be captured, or would break a capture.
  bool is_capturing(cu::Stream stream) const;
  /// For destructors. A stream that the driver says nothing of takes no work at all.
  bool is_capturing(cu::Stream stream, std::nothrow_t) const noexcept;

  const CudaDriver& driver;
  Device device;
  GpuProperties properties;
  cu::Context context = nullptr;
};

/// Makes a GPU's context current, and afterwards the caller's again.
class ContextScope {
 public:
  /// Throws Error where it cannot.
  explicit ContextScope(const Gpu& gpu);
  /// For destructors, which may run after the driver has shut down.
  ContextScope(const Gpu& gpu, std::nothrow_t) noexcept;
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

  bool entered() const { return result_ == cu::kSuccess; }

 private:
  const CudaDriver& driver_;
  cu::Result result_ = cu::kNotInitialized;
  bool pushed_ = false;
};

/// Allows the calls that a capture in progress would otherwise refuse, and be broken by. It is for
/// what no graph needs to replay, such as loading a module.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const CudaDriver& driver) : driver_(driver), is_relaxed_(exchange()) {}
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() {
    if (is_relaxed_) exchange();
  }

 private:
  bool exchange();

  const CudaDriver& driver_;
  cu::CaptureMode mode_ = cu::kRelaxed;
  bool is_relaxed_;
};

}  // namespace tiledag::detail
