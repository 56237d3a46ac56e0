#pragma once

// The Python dictionary at the start of a .npy file.

#include <optional>
#include <string>
#include <string_view>

#include <tiledag/dag/numbers/dtype.h>
#include <tiledag/dag/shapes/dims.h>

namespace tiledag::detail {

struct NpyHeader {
  DType dtype = DType::f32;
  bool big_endian = false;
  bool fortran_order = false;
  Dims shape;
};

/// With `view`, that is the dtype, and the file's own need only have its size.
NpyHeader parse_npy_header(std::string_view text, std::optional<DType> view);

std::string format_npy_header(DType dtype, const Dims& shape, bool fortran_order);

}  // namespace tiledag::detail
