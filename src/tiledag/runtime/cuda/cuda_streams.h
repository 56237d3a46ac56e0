#pragma once

// Orders, waits for and times the work on streams.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include <tiledag/runtime/tensor/tensor.h>

namespace tiledag::detail {

/// Makes what is later put on the stream `later` wait for what is now on `earlier`. The host does
/// not wait.
void cuda_order_streams(Device device, void* earlier, void* later);

/// Whether work on the stream would now be captured, or would break a capture.
bool cuda_is_capturing(Device device, void* stream);

/// An owner for memory that the stream `user` may still be working on when the last holder lets go.
/// The memory is then released only behind that work: `home`, the stream in whose order it is freed
/// and used again, is made to wait for `user`. If there is no such stream, the host waits. Both
/// streams must last as long as `memory` does.
std::shared_ptr<void> cuda_released_after(std::shared_ptr<void> memory, Device device, void* user,
                                          std::optional<void*> home);

/// Waits for the work on a stream. Throws Error if any of it failed, or recorded a fault.
void cuda_synchronize(Device device, void* stream = nullptr);

/// The seconds that the GPU takes over what `enqueue` puts on the stream, between two events.
double cuda_seconds(Device device, void* stream, const std::function<void()>& enqueue);

/// Puts the driver's own copy within one GPU on the stream: the roofline of a memory-bound kernel.
void cuda_enqueue_copy(Device device, void* to, const void* from, int64_t bytes, void* stream);

}  // namespace tiledag::detail
