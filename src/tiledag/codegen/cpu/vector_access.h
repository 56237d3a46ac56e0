#pragma once

// A vector's elements where they lie in a tensor.

#include <tiledag/codegen/cpu/ir.h>
#include <tiledag/tiling/cpu/cpu_schedule.h>

namespace tiledag::detail {

struct VectorPlace {
  CpuAccess access;  ///< any but reversed, spaced and strided is taken for contiguous
  int step;          ///< of spaced
  IrValue first;
  IrValue stride;  ///< in bytes
};

IrValue load_vector(const Ir& ir, DType dtype, int lanes, VectorPlace place);
/// The access is not spaced, since the gaps may be another tensor's.
void store_vector(const Ir& ir, IrValue value, VectorPlace place);

}  // namespace tiledag::detail
