#pragma once

// The primitive random_bits, in vectors. A counter of the generator gives four numbers of the
// stream, so neighbours cost a quarter of what numbers from anywhere do.

#include <tiledag/codegen/cpu/ir.h>

namespace tiledag::detail {

/// The numbers from `first` on, for a scalar seed. `lanes` is a power of two; it takes four
/// registers' worth to fill the generator's vectors.
IrValue random_run(const Ir& ir, IrValue seed, IrValue first, int lanes);
/// The number of each lane's index.
IrValue random_lanes(const Ir& ir, IrValue seed, IrValue index);

}  // namespace tiledag::detail
