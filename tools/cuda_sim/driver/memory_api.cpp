// Entry points for allocation, pools and pointer attributes.
#include <algorithm>

#include "driver/queue.h"

namespace cuda_sim {
namespace {

Allocation& allocate(Context& context, size_t bytes) {
  const u64 total = driver().settings.memory_bytes;
  const auto fits = [&] {
    return bytes <= total && driver().memory.bytes_in_use(context.device) <= total - bytes;
  };
  if (!fits()) finish(context);  // stream-ordered frees may be waiting
  if (!fits()) fail(kOutOfMemory);
  Allocation& allocation = driver().memory.allocate(context.device, bytes);
  ++driver().counters.allocations;
  return allocation;
}

void require_pools() {
  if (!driver().settings.pools) fail(kNotSupported);
}

u64 allocate_on_stream(Stream& stream, Pool& pool, size_t bytes) {
  require_pools();
  if (bytes == 0) return 0;
  if (stream.capture && stream.capture->invalidated) fail(kCaptureInvalidated);
  Allocation& allocation = allocate(context_of_device(pool.device), bytes);
  const u64 start = allocation.start;
  allocation.pool = &pool;
  pool.used += bytes;
  pool.used_high = std::max(pool.used_high, pool.used);
  if (stream.capture) {
    stream.capture->allocations.insert(start);
    enqueue(stream, [=] {
      driver().memory.holding(start, bytes).change_states(start, bytes, 0, Allocation::kWritten);
    });
  }
  return start;
}

Allocation& allocation_to_free(u64 start) {
  Allocation* allocation = driver().memory.find(start);
  if (allocation == nullptr || allocation->start != start ||
      allocation->owner != Allocation::kUser) {
    fail(kInvalidValue, Hex{start}, " is not the start of a live allocation");
  }
  return *allocation;
}

void note_freed(Allocation& allocation) {
  ++driver().counters.frees;
  allocation.owner = Allocation::kFreeing;
  if (allocation.pool != nullptr) allocation.pool->used -= allocation.size;
}

Result allocate_pinned(const char* name, void** pointer, size_t bytes) {
  return api(name, [&] {
    const int device = current_context().device;
    refuse_if_unsafe_in_capture();
    if (bytes > driver().settings.memory_bytes) fail(kOutOfMemory);
    void*& result = output(pointer);
    Allocation& block = driver().memory.allocate(device, std::max<size_t>(bytes, 1));
    block.owner = Allocation::kHost;
    block.mark_written(block.start, block.size);  // the host's writes cannot be seen
    result = block.data.get();
    driver().pinned[static_cast<char*>(result)] = &block;
  });
}

Allocation& pinned_at(void* pointer) {
  const auto found = driver().pinned.find(static_cast<char*>(pointer));
  if (found == driver().pinned.end())
    fail(kInvalidValue, pointer, " is not the start of pinned memory");
  return *found->second;
}

Pool& checked_pool(Pool* pool) {
  for (Pool& known : driver().pools) {
    if (&known == pool && !known.destroyed) return known;
  }
  fail(kInvalidValue, "the pool is not valid");
}

enum PoolAttribute : int {
  kReleaseThreshold = 4,
  kReservedNow,
  kReservedHigh,
  kUsedNow,
  kUsedHigh
};

// A null allocation gives each attribute's default.
void pointer_attribute(void* data, int attribute, const Allocation* allocation, u64 address) {
  const bool known = allocation != nullptr;
  const auto give = [&]<class T>(T value) { output(static_cast<T*>(data)) = value; };
  switch (attribute) {
    // As on a real driver, memory from a pool belongs to no context.
    case /*CONTEXT*/ 1:
      return give(known && allocation->pool == nullptr ? &context_of_device(allocation->device)
                                                       : nullptr);
    case /*MEMORY_TYPE*/ 2: return give(known ? 2U : 0U);
    case /*DEVICE_POINTER*/ 3: return give(known ? address : 0);
    case /*IS_MANAGED*/ 8: return give(0U);
    case /*DEVICE_ORDINAL*/ 9: return give(known ? allocation->device : -2);
    case /*RANGE_START_ADDR*/ 11: return give(known ? allocation->start : 0);
    case /*RANGE_SIZE*/ 12: return give(known ? allocation->size : 0);
    default: fail(kInvalidValue, "the simulator does not know pointer attribute ", attribute);
  }
}

}  // namespace

// The first fields of CUmemPoolProps.
struct PoolProperties {
  int allocation_type, handle_types, location_type, device;
};

CUDA_SIM_EXPORT cuMemAlloc_v2(u64* address, size_t bytes) {
  return api(__func__, [&] {
    Context& context = current_context();
    refuse_if_unsafe_in_capture();
    if (bytes == 0) fail(kInvalidValue, "the size is 0");
    u64& result = output(address);
    result = allocate(context, bytes).start;
  });
}

CUDA_SIM_EXPORT cuMemFree_v2(u64 address) {
  return api(__func__, [&] {
    current_context();
    if (address == 0) return;
    refuse_if_unsafe_in_capture();
    const Allocation& allocation = allocation_to_free(address);
    // Freeing waits for the device, unless the memory came from a pool.
    if (allocation.pool == nullptr) {
      ++driver().counters.synchronizations;
      finish(context_of_device(allocation.device));
    }
    note_freed(allocation_to_free(address));
    driver().memory.release(address);
  });
}

CUDA_SIM_EXPORT cuMemAllocAsync(u64* address, size_t bytes, void* handle) {
  return api(__func__, [&] {
    Stream& stream = stream_at(handle);
    u64& result = output(address);
    result = allocate_on_stream(stream, *stream.context->pool, bytes);
  });
}

CUDA_SIM_EXPORT cuMemAllocFromPoolAsync(u64* address, size_t bytes, Pool* pool, void* handle) {
  return api(__func__, [&] {
    u64& result = output(address);
    result = allocate_on_stream(stream_at(handle), checked_pool(pool), bytes);
  });
}

CUDA_SIM_EXPORT cuMemFreeAsync(u64 address, void* handle) {
  return api(__func__, [&] {
    Stream& stream = stream_at(handle);
    require_pools();
    if (address == 0) return;
    Allocation& allocation = allocation_to_free(address);
    if (stream.capture) {
      if (stream.capture->allocations.erase(address) == 0) {
        fail(kInvalidValue, "a capture can free only what a graph allocated");
      }
      stream.capture->scratch.push_back(address);
      note_freed(allocation);
      return;
    }
    enqueue(stream, [=] { driver().memory.release(address); });
    note_freed(allocation);
  });
}

CUDA_SIM_EXPORT cuMemAllocHost_v2(void** pointer, size_t bytes) {
  return allocate_pinned(__func__, pointer, bytes);
}

CUDA_SIM_EXPORT cuMemHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return allocate_pinned(__func__, pointer, bytes);
}

CUDA_SIM_EXPORT cuMemFreeHost(void* pointer) {
  return api(__func__, [&] {
    refuse_if_unsafe_in_capture();
    synchronize(current_context());
    driver().memory.release(pinned_at(pointer).start);
    driver().pinned.erase(static_cast<char*>(pointer));
  });
}

CUDA_SIM_EXPORT cuMemHostGetDevicePointer_v2(u64* address, void* pointer, unsigned /*flags*/) {
  return api(__func__, [&] {
    current_context();
    output(address) = pinned_at(pointer).start;
  });
}

CUDA_SIM_EXPORT cuMemGetInfo_v2(size_t* free, size_t* total) {
  return api(__func__, [&] {
    const u64 used = driver().memory.bytes_in_use(current_context().device);
    output(total) = driver().settings.memory_bytes;
    output(free) = *total - std::min<u64>(used, *total);
  });
}

CUDA_SIM_EXPORT cuMemGetAddressRange_v2(u64* start, size_t* bytes, u64 address) {
  return api(__func__, [&] {
    current_context();
    const Allocation* allocation = driver().memory.find(address);
    if (allocation == nullptr) fail(kNotFound);
    if (start != nullptr) *start = allocation->start;
    if (bytes != nullptr) *bytes = allocation->size;
  });
}

CUDA_SIM_EXPORT cuPointerGetAttribute(void* data, int attribute, u64 address) {
  return api(__func__, [&] {
    const Allocation* allocation = driver().memory.find(address);
    if (allocation == nullptr) fail(kInvalidValue);
    pointer_attribute(data, attribute, allocation, address);
  });
}

CUDA_SIM_EXPORT cuPointerGetAttributes(unsigned count, const int* attributes, void** data,
                                       u64 address) {
  return api(__func__, [&] {
    for (unsigned i = 0; i < count; ++i) {
      pointer_attribute(data[i], attributes[i], driver().memory.find(address), address);
    }
  });
}

CUDA_SIM_EXPORT cuDeviceGetDefaultMemPool(Pool** pool, int device) {
  return api(__func__, [&] {
    require_pools();
    output(pool) = context_of_device(device).pool;
  });
}

CUDA_SIM_EXPORT cuDeviceGetMemPool(Pool** pool, int device) {
  return api(__func__, [&] {
    require_pools();
    output(pool) = context_of_device(device).pool;
  });
}

CUDA_SIM_EXPORT cuMemPoolCreate(Pool** pool, const PoolProperties* properties) {
  return api(__func__, [&] {
    require_pools();
    const PoolProperties& wanted = output(properties);
    if (wanted.allocation_type != 1 || wanted.location_type != 1) {
      fail(kInvalidValue, "a pool must be of pinned memory on a device");
    }
    refuse_if_unsafe_in_capture();
    output(pool) =
        &driver().pools.emplace_back(Pool{.device = context_of_device(wanted.device).device});
  });
}

CUDA_SIM_EXPORT cuMemPoolDestroy(Pool* pool) {
  return api(__func__, [&] {
    if (context_of_device(checked_pool(pool).device).pool == pool) {
      fail(kInvalidValue, "a default pool cannot be destroyed");
    }
    pool->destroyed = true;
  });
}

CUDA_SIM_EXPORT cuMemPoolSetAttribute(Pool* handle, int attribute, void* value) {
  return api(__func__, [&] {
    Pool& pool = checked_pool(handle);
    if (attribute >= 1 && attribute < kReleaseThreshold) {
      pool.options[attribute] = output(static_cast<int*>(value));
    } else if (attribute == kReleaseThreshold) {
      pool.options[attribute] = output(static_cast<u64*>(value));
    } else if (attribute == kReservedHigh || attribute == kUsedHigh) {
      pool.used_high = pool.used;
    } else {
      fail(kInvalidValue, "pool attribute ", attribute, " cannot be set");
    }
  });
}

CUDA_SIM_EXPORT cuMemPoolGetAttribute(Pool* handle, int attribute, void* value) {
  return api(__func__, [&] {
    const Pool& pool = checked_pool(handle);
    if (attribute < 1 || attribute > kUsedHigh)
      fail(kInvalidValue, "unknown pool attribute ", attribute);
    if (attribute < kReleaseThreshold) {
      output(static_cast<int*>(value)) = static_cast<int>(pool.options[attribute]);
      return;
    }
    const bool now = attribute == kReservedNow || attribute == kUsedNow;
    output(static_cast<u64*>(value)) = attribute == kReleaseThreshold ? pool.options[attribute]
                                       : now                          ? pool.used
                                                                      : pool.used_high;
  });
}

CUDA_SIM_EXPORT cuMemPoolTrimTo(Pool* pool, size_t /*bytes_to_keep*/) {
  return api(__func__, [&] { checked_pool(pool); });
}

}  // namespace cuda_sim
