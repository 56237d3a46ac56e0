#pragma once

#include <dlpack/dlpack.h>

#include <tiledag/runtime/tensor.h>

namespace tiledag::detail {

/// Borrows the memory that DLPack describes. Throws Error for what no Tensor can be.
Tensor view_of_dlpack(const DLTensor& source, bool is_read_only);

}  // namespace tiledag::detail
