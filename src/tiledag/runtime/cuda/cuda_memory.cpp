#include <tiledag/runtime/cuda/cuda_memory.h>

#include <algorithm>

#include <tiledag/dag/fail.h>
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

  explicit GpuHeap(Device device) : gpu_(Gpu::get(device)), driver_(gpu_.driver) {
    if (!gpu_.properties.has_memory_pools) return;
    const ContextScope scope(gpu_);
    const RelaxedCapture relaxed(driver_);
    const cu::PoolProperties properties = {.allocation_type = cu::kPinned,
                                           .location_type = cu::kOnDevice,
                                           .location = gpu_.properties.handle};
    driver_.check(driver_.create_pool(&pool_, &properties), "make a memory pool");
    uint64_t kept_bytes = gpu_.properties.memory_bytes / kKeptShareOfMemory;
    driver_.check(driver_.set_pool_attribute(pool_, cu::kReleaseThreshold, &kept_bytes),
                  "make a memory pool");
  }

  Block allocate(int64_t bytes, cu::Stream stream) {
    const ContextScope scope(gpu_);
    const RelaxedCapture relaxed(driver_);
    Block block = {.stream = stream, .owned_by_graph = gpu_.is_capturing(stream)};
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
    if (result == cu::kOutOfMemory) fail_out_of_memory(bytes);
    driver_.check(result, "allocate on the GPU");
    return block;
  }

  // Errors are dropped: they mean that the context is lost, and its memory with it.
  void free(const Block& block) {
    const ContextScope scope(gpu_, std::nothrow);
    if (!scope.entered()) return;
    // A capture takes only the frees of its own allocations; any other would break it.
    if (!block.owned_by_graph && gpu_.is_capturing(block.stream)) {
      const std::lock_guard lock(mutex_);
      postponed_.push_back(block);
      has_postponed_ = true;
      return;
    }
    const RelaxedCapture relaxed(driver_);
    free_now(block);
  }

 private:
  void free_now(const Block& block) const {
    if (pool_ != nullptr) {
      driver_.deallocate_async(block.address, block.stream);
    } else {
      driver_.deallocate(block.address);  // which waits for the GPU
    }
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

  [[noreturn]] void fail_out_of_memory(int64_t bytes) const {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    driver_.memory_info(&free_bytes, &total_bytes);
    fail(
        "{} is out of memory: {} bytes are needed, and {} of {} are free. Release other tensors, "
        "or work on smaller pieces",
        to_string(gpu_.device), bytes, free_bytes, total_bytes);
  }

  const Gpu& gpu_;
  const CudaDriver& driver_;
  cu::Pool pool_ = nullptr;
  std::mutex mutex_;
  std::vector<Block> postponed_;
  std::atomic<bool> has_postponed_ = false;
};

}  // namespace

std::shared_ptr<void> cuda_allocate(Device device, int64_t bytes, void* stream) {
  GpuHeap& heap = for_gpu<GpuHeap>(device);
  const GpuHeap::Block block = heap.allocate(bytes, as_stream(stream));
  return {reinterpret_cast<void*>(block.address), [&heap, block](void*) { heap.free(block); }};
}

void cuda_order_streams(Device device, void* earlier, void* later) {
  if (earlier == later) return;
  const Gpu& gpu = Gpu::get(device);
  const CudaDriver& driver = gpu.driver;
  const ContextScope scope(gpu);
  cu::Event event = nullptr;
  driver.check(driver.create_event(&event, static_cast<unsigned>(cu::kUntimed)),
               "order two streams");
  cu::Result result = driver.record_event(event, as_stream(earlier));
  if (result == cu::kSuccess) result = driver.queue_after_event(as_stream(later), event, 0);
  driver.destroy_event(event);
  driver.check(result, "order two streams");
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

  cu::Result result;
  if (!from_device.is_cuda()) {
    result = driver.copy_to_device(as_address(to), from, bytes, queue);
  } else if (!to_device.is_cuda()) {
    result = driver.copy_to_host(to, as_address(from), bytes, queue);
  } else if (to_device == from_device) {
    result = driver.copy_on_device(as_address(to), as_address(from), bytes, queue);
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
  driver.check(driver.synchronize(queue), "copy between devices");
}

}  // namespace tiledag::detail
