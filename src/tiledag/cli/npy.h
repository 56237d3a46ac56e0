#pragma once

// NumPy's .npy files, of format 1 to 3.

#include <optional>
#include <string>

#include <tiledag/base/file_io.h>
#include <tiledag/runtime/tensor/tensor.h>

namespace tiledag::detail {

/// The array in a file or pipe, in the file's memory order. With `view`, its bits are read as that
/// dtype, which must have the same size. Throws Error for a file that is foreign, cut off, or of a
/// dtype that we lack.
Tensor read_npy(const std::string& path, std::optional<DType> view = {});

/// As read_npy, without reading the elements.
TensorSpec read_npy_spec(const std::string& path, std::optional<DType> view = {});

/// Writes a tensor of the CPU. NumPy has no name for bf16 or f8, so they are written as void.
void write_npy(PendingFile& file, const Tensor& tensor);

}  // namespace tiledag::detail
