#include <tiledag/runtime/cuda/cuda_memory.h>

#include <algorithm>
#include <list>

#include <tiledag/base/fail.h>
#include <tiledag/runtime/cuda/cuda_faults.h>
#include <tiledag/runtime/cuda/cuda_streams.h>
#include <tiledag/runtime/cuda/gpu.h>

namespace tiledag::detail {
namespace {

// A pool that kept nothing would go back to the system after each synchronisation.
constexpr int64_t kKeptShareOfMemory = 8;

// The memory of one GPU. It has a pool of its own, so that the application's stays as it was set.
class GpuHeap {
 public:
  struct Block {
    cu::Address address = 0;
    cu::Stream stream = nullptr;
    bool owned_by_graph = false;
  };
  /// A block is held in a list of one, so that its free can be postponed without allocating.
  using Blocks = std::list<Block>;

  explicit GpuHeap(Device device) : gpu_(Gpu::get(device)), driver_(gpu_.driver) {
    if (!gpu_.properties.has_memory_pools) return;
    const ContextScope scope(gpu_);
    const RelaxedCapture relaxed(driver_);
    const cu::PoolProperties properties = {.allocation_type = cu::kPinned,
                                           .location_type = cu::kOnDevice,
                                           .location = gpu_.properties.handle};
    driver_.check(driver_.create_pool(&pool_, &properties), "make a memory pool");
    uint64_t kept_bytes = gpu_.properties.memory_bytes / kKeptShareOfMemory;
    const cu::Result result = driver_.set_pool_attribute(pool_, cu::kReleaseThreshold, &kept_bytes);
    if (result != cu::kSuccess) insist([&] { return driver_.destroy_pool(pool_); });
    driver_.check(result, "make a memory pool");
  }

  Blocks allocate(int64_t bytes, cu::Stream stream) {
    const ContextScope scope(gpu_);
    const RelaxedCapture relaxed(driver_);
    Blocks held = {{.stream = stream, .owned_by_graph = gpu_.is_capturing(stream)}};
    Block& block = held.front();
    if (block.owned_by_graph && pool_ == nullptr) {
      fail(
          "{} has no memory pools, so nothing can be allocated while a stream is captured: write "
          "to given outputs",
          to_string(gpu_.device));
    }
    if (!block.owned_by_graph) free_postponed(stream);
    // Even an empty tensor has an address of its own.
    const size_t size = std::max<int64_t>(bytes, 1);
    const cu::Result result = bytes > gpu_.properties.memory_bytes ? cu::kOutOfMemory
                              : pool_ != nullptr
                                  ? driver_.allocate_async(&block.address, size, pool_, stream)
                                  : driver_.allocate(&block.address, size);
    if (result == cu::kOutOfMemory) fail_to_find_room(bytes);
    driver_.check(result, "allocate on the GPU");
    return held;
  }

  void free(Blocks& held) {
    const Block& block = held.front();
    const ContextScope scope(gpu_, std::nothrow);
    if (!scope.entered()) return;
    // A capture takes only the frees of its own allocations; any other would break it.
    if (!block.owned_by_graph && gpu_.is_capturing(block.stream, std::nothrow)) {
      const std::lock_guard lock(mutex_);
      postponed_.splice(postponed_.end(), held);
      has_postponed_ = true;
      return;
    }
    const RelaxedCapture relaxed(driver_);
    free_now(block);
  }

 private:
  void free_now(const Block& block) const {
    insist([&] {
      return pool_ != nullptr ? driver_.deallocate_async(block.address, block.stream)
                              : driver_.deallocate(block.address);  // which waits for the GPU
    });
  }

  // Only the stream that a caller has just passed is known to be still alive.
  void free_postponed(cu::Stream stream) {
    if (!has_postponed_) return;
    const std::lock_guard lock(mutex_);
    std::erase_if(postponed_, [&](const Block& block) {
      if (block.stream == stream) free_now(block);
      return block.stream == stream;
    });
    has_postponed_ = !postponed_.empty();
  }

  [[noreturn]] void fail_to_find_room(int64_t bytes) const {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    const bool is_known = driver_.memory_info(&free_bytes, &total_bytes) == cu::kSuccess;
    fail(
        "{} is out of memory: {} bytes are needed{}. Release other tensors, or work on smaller "
        "pieces",
        to_string(gpu_.device), bytes,
        is_known ? fmt::format(", and {} of {} are free", free_bytes, total_bytes) : "");
  }

  const Gpu& gpu_;
  const CudaDriver& driver_;
  cu::Pool pool_ = nullptr;
  std::mutex mutex_;
  Blocks postponed_;
  std::atomic<bool> has_postponed_ = false;
};

}  // namespace

std::shared_ptr<void> cuda_allocate(Device device, int64_t bytes, void* stream) {
  GpuHeap& heap = for_gpu<GpuHeap>(device);
  GpuHeap::Blocks held = heap.allocate(bytes, as_stream(stream));
  void* const address = reinterpret_cast<void*>(held.front().address);
  return {address, [&heap, held = std::move(held)](void*) mutable { heap.free(held); }};
}

void cuda_copy(void* to, Device to_device, const void* from, Device from_device, int64_t bytes,
               void* stream) {
  const Gpu& gpu = Gpu::get(from_device.is_cuda() ? from_device : to_device);
  const CudaDriver& driver = gpu.driver;
  const cu::Stream queue = as_stream(stream);
  if (bytes == 0) return;
  const ContextScope scope(gpu);
  // Waiting would break the capture, and the copy would be replayed into memory that is gone.
  if (gpu.is_capturing(queue)) driver.check(cu::kCaptureUnsupported, "copy between devices");
  // A call that found a fault has not written what is about to be read.
  if (from_device.is_cuda() && has_fault_sites()) cuda_synchronize(from_device, stream);

  cu::Result result;
  if (!from_device.is_cuda()) {
    result = driver.copy_to_device(as_address(to), from, bytes, queue);
  } else if (!to_device.is_cuda()) {
    result = driver.copy_to_host(to, as_address(from), bytes, queue);
  } else {
    const Gpu& peer = Gpu::get(to_device);
    {
      // The destination was allocated in the order of its own GPU's default stream.
      const ContextScope peer_scope(peer);
      driver.check(driver.synchronize(nullptr), "copy between devices");
    }
    result = driver.copy_to_peer(as_address(to), peer.context, as_address(from), gpu.context, bytes,
                                 queue);
  }
  driver.check(result, "copy between devices");
  result = driver.synchronize(queue);
  // The caller is about to free memory that the copy may still be using.
  if (result != cu::kSuccess) insist([&] { return driver.synchronize(queue); });
  driver.check(result, "copy between devices");
}

}  // namespace tiledag::detail
