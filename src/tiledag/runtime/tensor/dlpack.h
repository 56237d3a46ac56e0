#pragma once

#include <dlpack/dlpack.h>

#include <tiledag/runtime/tensor/tensor.h>

namespace tiledag::detail {

// Each throws Error for what no Tensor can have.
DType dtype_from_dlpack(DLDataType type);
Device device_from_dlpack(DLDevice device);
/// Borrows the memory.
Tensor view_of_dlpack(const DLTensor& source, bool is_read_only);

}  // namespace tiledag::detail
