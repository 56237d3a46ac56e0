#pragma once

#include <cstdint>
#include <memory>

#include <tiledag/runtime/tensor/tensor.h>

namespace tiledag::detail {

/// Device memory that is allocated, and later freed, in the order of `stream`.
std::shared_ptr<void> cuda_allocate(Device device, int64_t bytes, void* stream);

/// Copies between two devices, of which at least one is a GPU. The copy is ordered after the work
/// on `stream` (the source's, if that is a GPU), and has ended when this returns.
void cuda_copy(void* to, Device to_device, const void* from, Device from_device, int64_t bytes,
               void* stream);

}  // namespace tiledag::detail
