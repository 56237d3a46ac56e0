// Entry points for copies and fills.
#include <algorithm>

#include "driver/queue.h"

namespace cuda_sim {
namespace {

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
  return std::less<>()(byte, after->first + after->second->size);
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

}  // namespace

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
