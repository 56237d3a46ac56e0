#pragma once

// What the CPU kernels of max pooling share: units, windows and running maxima.

#include <array>
#include <functional>
#include <optional>

#include <tiledag/codegen/cpu/frame.h>
#include <tiledag/nodes/max_pool/layout.h>
#include <tiledag/runtime/node_plan.h>

namespace tiledag::detail::pool {

// For the planners.

/// The extents of the units of work. A unit's last block along each axis takes what is left over,
/// so no block is shorter than these, unless the axis is.
struct UnitBlocks {
  int64_t planes = 1;
  int64_t rows = 1;
  int64_t columns = 1;
};

/// A kernel with the layout's slots, and the params and key that PoolLoops needs. `cycles` is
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

// For the emitters.

inline constexpr AxisMask kWithinPlane = 1 << kDepth | 1 << kHeight | 1 << kWidth;

using Place = std::array<IrInt, 3>;  ///< depth, height and width
/// Along each axis, its places are a dilation apart.
using IrWindow = std::array<Range, 3>;

struct Unit {
  IrInt number;
  IrInt group;
  Range planes;
  IrInt depth;
  Range rows;
  Range columns;
};

class PoolLoops {
 public:
  /// Takes from `layout` only what new_kernel puts in the key.
  PoolLoops(const Frame& frame, const PoolLayout& layout);

  const Frame& frame;
  const Ir& ir;
  const DType dtype;
  const int place_bits;  ///< of a place in a plane, in a vector

  IrInt input(size_t axis) const { return inputs_[axis]; }
  IrInt output(size_t axis) const { return outputs_[axis]; }
  IrInt flat(const Place& at) const { return (at[0] * input(1) + at[1]) * input(2) + at[2]; }
  IrInt places(IrInt place, int lanes) const { return place.spread(place_bits, lanes); }

  /// For a kernel that cut_into_units has planned.
  void for_each_unit(const std::function<void(const Unit&)>& body) const;

  Range window(size_t axis, IrInt output) const;
  /// The windows whose first and last places enclose a place of the input.
  Range covering(size_t axis, IrInt input) const;
  /// Runs `body` for each of a window's places along an axis, in order. Unrolled, it repeats the
  /// last place in the stead of the padding.
  void for_each_tap(size_t axis, Range taps, bool unrolled, const LoopBody& body) const;

  /// Runs a store slot on the results of max_pool.
  void store_maxima(const SlotCursor& store, Lanes lanes, IrValue values, IrValue places) const;

 private:
  std::array<PoolAxis, 3> axes_;
  int index_bits_;
  Place inputs_;
  Place outputs_;
};

/// The greatest value so far in each lane, and its place.
class RunningMax {
 public:
  RunningMax(const PoolLoops& loops, IrValue first_places);

  /// Wrong once it has met a NaN, but twice as fast.
  void offer_number(IrValue values, IrValue places) const;
  void offer(IrValue values, IrValue places) const;
  /// Takes the first offer as it is.
  void reset(IrValue values, IrValue places) const;

  IrValue values() const { return ir_.get(values_); }
  IrValue places() const { return ir_.get(places_); }

 private:
  void take(IrValue mask, IrValue values, IrValue places) const;

  const Ir& ir_;
  Ir::Variable values_;
  Ir::Variable places_;
};

/// Notes whether any of many vectors may have a NaN, by their sum. Opposite infinities count too.
class NanWatch {
 public:
  NanWatch(const PoolLoops& loops, int lanes);
  void see(std::vector<IrValue> vectors) const;
  IrValue has_seen() const;

 private:
  const Ir& ir_;
  Ir::Variable sum_;
};

IrValue minus_infinity(const PoolLoops& loops, int lanes);

}  // namespace tiledag::detail::pool
