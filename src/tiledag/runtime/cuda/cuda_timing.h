#pragma once

// For benchmarks.

#include <cstdint>
#include <functional>

#include <tiledag/runtime/device.h>

namespace tiledag::detail {

/// Waits for the work on a stream. Throws Error if any of it failed.
void cuda_synchronize(Device device, void* stream = nullptr);

/// The seconds that the GPU takes over what `enqueue` puts on the stream, between two events.
double cuda_seconds(Device device, void* stream, const std::function<void()>& enqueue);

/// Puts the driver's own copy within one GPU on the stream: the roofline of a memory-bound kernel.
void cuda_enqueue_copy(Device device, void* to, const void* from, int64_t bytes, void* stream);

}  // namespace tiledag::detail
