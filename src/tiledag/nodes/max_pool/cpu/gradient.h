#pragma once

// What the CPU's two kernels of max_pool_grad share.
//
// A unit that has only a part of dx looks at the windows over that part alone, so it would miss an
// index that lies outside its own window. Units therefore count the indices that they find. If any
// is missing, a second kernel does the work again, and looks at every window.

#include <tiledag/nodes/max_pool/cpu/windows.h>
#include <tiledag/nodes/max_pool/nodes.h>

namespace tiledag::detail::pool {

enum GradientSlot : uint8_t { kValues, kIndex, kStore };

/// What a kernel does about indices that are missed.
enum class Strays : uint8_t { impossible, counted, repaired };

inline IrValue count_of_unit(const Frame& frame, IrInt unit) {
  return frame.workspace(unit * sizeof(int64_t));
}

inline void store_count(const Frame& frame, IrInt unit, Ir::Variable counts) {
  const Ir& ir = frame.ir;
  ir.store(sum_of_lanes(ir.resize(ir.get(counts), 64, false)), count_of_unit(frame, unit));
}

/// Adds 1 to the lanes where the mask holds.
inline void count_lanes(const Ir& ir, Ir::Variable counts, IrValue mask) {
  ir.set(counts, ir.sub(ir.get(counts), ir.convert(LLVMSExt, mask, counts.type)));
}

CpuNodeKernel scatter_kernel(const PoolLayout& layout, int64_t tile, Strays strays,
                             const CpuTarget& target);

}  // namespace tiledag::detail::pool
