// Entry points for allocation, copies and fills.
#include <algorithm>
#include <cstring>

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

// A copy or a fill is checked when it is asked for, and again when it runs.
void check_range(u64 address, size_t bytes) {
  try {
    driver().memory.holding(address, bytes);
  } catch (Fault& fault) {
    fault.result = kInvalidValue;
    throw;
  }
}

void check_host_pointer(const void* pointer) {
  if (pointer == nullptr || driver().memory.find(reinterpret_cast<u64>(pointer)) != nullptr) {
    fail(kInvalidValue, pointer, " is not host memory");
  }
}

bool is_pinned(const void* pointer) {
  const auto* byte = static_cast<const char*>(pointer);
  auto after = driver().pinned.upper_bound(byte);
  if (after == driver().pinned.begin()) return false;
  --after;
  return std::less<>()(byte, after->first + after->second.size());
}

void copy_in(Stream& stream, u64 to, const void* from, size_t bytes, bool blocking) {
  if (bytes == 0) return;
  check_range(to, bytes);
  check_host_pointer(from);
  if (is_pinned(from) || stream.capture) {
    enqueue(stream, [=] { driver().memory.holding(to, bytes).write(to, from, bytes); });
    if (blocking) synchronize(stream);
    return;
  }
  // Pageable memory is staged before the call returns, but even a blocking copy may arrive later.
  if (blocking) synchronize(stream);
  const auto* first = static_cast<const char*>(from);
  enqueue(stream, [=, staged = std::vector<char>(first, first + bytes)] {
    driver().memory.holding(to, bytes).write(to, staged.data(), bytes);
  });
}

void copy_out(Stream& stream, void* to, u64 from, size_t bytes, bool blocking) {
  if (bytes == 0) return;
  check_range(from, bytes);
  check_host_pointer(to);
  const auto copy = [=] { driver().memory.holding(from, bytes).read(from, to, bytes); };
  if (!blocking) return enqueue(stream, copy);
  synchronize(stream);
  copy();
}

void copy_within(Stream& stream, u64 to, u64 from, size_t bytes) {
  if (bytes == 0) return;
  check_range(to, bytes);
  check_range(from, bytes);
  enqueue(stream, [=] { driver().memory.copy(to, from, bytes); });
}

void copy_any(Stream& stream, u64 to, u64 from, size_t bytes, bool blocking) {
  if (driver().memory.find(from) == nullptr) {
    copy_in(stream, to, reinterpret_cast<const void*>(from), bytes, blocking);
  } else if (driver().memory.find(to) == nullptr) {
    copy_out(stream, reinterpret_cast<void*>(to), from, bytes, blocking);
  } else {
    copy_within(stream, to, from, bytes);
  }
}

template <class T>
Result fill(const char* name, u64 to, T value, size_t count, void* handle) {
  return api(name, [&] {
    Stream& stream = stream_at(handle);
    if (count == 0) return;
    if (to % sizeof(T) != 0 || count > SIZE_MAX / sizeof(T))
      fail(kInvalidValue, "misaligned or too long");
    check_range(to, count * sizeof(T));
    enqueue(stream, [=] {
      Allocation& allocation = driver().memory.holding(to, count * sizeof(T));
      allocation.mark_written(to, count * sizeof(T));
      std::fill_n(reinterpret_cast<T*>(allocation.data_at(to)), count, value);
    });
  });
}

Result allocate_pinned(const char* name, void** pointer, size_t bytes) {
  return api(name, [&] {
    current_context();
    refuse_if_unsafe_in_capture();
    if (bytes > driver().settings.memory_bytes) fail(kOutOfMemory);
    std::vector<char> block(std::max<size_t>(bytes, 1));
    char* start = block.data();
    output(pointer) = start;
    driver().pinned[start] = std::move(block);
  });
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
    if (driver().pinned.erase(static_cast<char*>(pointer)) == 0) {
      fail(kInvalidValue, pointer, " is not the start of pinned memory");
    }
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

CUDA_SIM_EXPORT cuMemcpyHtoD_v2(u64 to, const void* from, size_t bytes) {
  return api(__func__, [&] { copy_in(stream_at(nullptr), to, from, bytes, true); });
}

CUDA_SIM_EXPORT cuMemcpyHtoDAsync_v2(u64 to, const void* from, size_t bytes, void* stream) {
  return api(__func__, [&] { copy_in(stream_at(stream), to, from, bytes, false); });
}

CUDA_SIM_EXPORT cuMemcpyDtoH_v2(void* to, u64 from, size_t bytes) {
  return api(__func__, [&] { copy_out(stream_at(nullptr), to, from, bytes, true); });
}

CUDA_SIM_EXPORT cuMemcpyDtoHAsync_v2(void* to, u64 from, size_t bytes, void* stream) {
  return api(__func__, [&] { copy_out(stream_at(stream), to, from, bytes, false); });
}

CUDA_SIM_EXPORT cuMemcpyDtoD_v2(u64 to, u64 from, size_t bytes) {
  return api(__func__, [&] { copy_within(stream_at(nullptr), to, from, bytes); });
}

CUDA_SIM_EXPORT cuMemcpyDtoDAsync_v2(u64 to, u64 from, size_t bytes, void* stream) {
  return api(__func__, [&] { copy_within(stream_at(stream), to, from, bytes); });
}

CUDA_SIM_EXPORT cuMemcpy(u64 to, u64 from, size_t bytes) {
  return api(__func__, [&] { copy_any(stream_at(nullptr), to, from, bytes, true); });
}

CUDA_SIM_EXPORT cuMemcpyAsync(u64 to, u64 from, size_t bytes, void* stream) {
  return api(__func__, [&] { copy_any(stream_at(stream), to, from, bytes, false); });
}

// This copy is ordered with all the work of both contexts.
CUDA_SIM_EXPORT cuMemcpyPeer(u64 to, Context* to_context, u64 from, Context* from_context,
                             size_t bytes) {
  return api(__func__, [&] {
    Stream& stream = stream_at(nullptr);
    finish(checked_context(to_context));
    finish(checked_context(from_context));
    copy_within(stream, to, from, bytes);
    finish(stream.work);
  });
}

CUDA_SIM_EXPORT cuMemcpyPeerAsync(u64 to, Context* to_context, u64 from, Context* from_context,
                                  size_t bytes, void* stream) {
  return api(__func__, [&] {
    checked_context(to_context);
    checked_context(from_context);
    copy_within(stream_at(stream), to, from, bytes);
  });
}

CUDA_SIM_EXPORT cuMemsetD8_v2(u64 to, uint8_t value, size_t count) {
  return fill(__func__, to, value, count, nullptr);
}

CUDA_SIM_EXPORT cuMemsetD16_v2(u64 to, uint16_t value, size_t count) {
  return fill(__func__, to, value, count, nullptr);
}

CUDA_SIM_EXPORT cuMemsetD32_v2(u64 to, uint32_t value, size_t count) {
  return fill(__func__, to, value, count, nullptr);
}

CUDA_SIM_EXPORT cuMemsetD8Async(u64 to, uint8_t value, size_t count, void* stream) {
  return fill(__func__, to, value, count, stream);
}

CUDA_SIM_EXPORT cuMemsetD16Async(u64 to, uint16_t value, size_t count, void* stream) {
  return fill(__func__, to, value, count, stream);
}

CUDA_SIM_EXPORT cuMemsetD32Async(u64 to, uint32_t value, size_t count, void* stream) {
  return fill(__func__, to, value, count, stream);
}

}  // namespace cuda_sim
