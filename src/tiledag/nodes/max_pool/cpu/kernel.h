#pragma once

// What the CPU planners of max pooling share.

#include <optional>

#include <tiledag/nodes/max_pool/layout.h>
#include <tiledag/runtime/node_plan.h>

namespace tiledag::detail::pool {

/// The extents of the units of work. A unit's last block along each axis takes what is left over,
/// so no block is shorter than these, unless the axis is.
struct UnitBlocks {
  int64_t planes = 1;
  int64_t rows = 1;
  int64_t columns = 1;
};

/// Of a place in a plane, in a vector.
int place_bits_of(const PoolLayout& layout);

/// A kernel with the layout's slots, and the numbers and key that PoolLoops needs. `cycles` is
/// about what the arithmetic of the whole call takes.
CpuNodeKernel new_kernel(const PoolLayout& layout, double cycles, const CpuTarget& target);
/// Cuts the store slot's places into units.
void cut_into_units(CpuNodeKernel& kernel, UnitBlocks blocks);
/// The most lanes, up to `most`, with which overlapping vectors can cover `extent` places of a
/// slot.
int lanes_for(int most, int64_t extent, const Slot& store);
/// Whether the store slot should go around the caches, if a kernel writes `axis` in order.
bool should_stream(const PoolLayout& layout, const Slot& store, SlotAxis axis,
                   const CpuTarget& target);
/// Whether the windows are small enough to spell out.
bool is_unrolled(const Geometry& geometry);

/// The forward schedule whose lanes are neighbouring windows of a row, if the layout suits it.
std::optional<CpuNodePlan> plan_rows(const PoolLayout& layout, const CpuTarget& target);

}  // namespace tiledag::detail::pool
