#pragma once

// What the CPU kernels of max pooling write their loops with: units, windows and running maxima.

#include <array>
#include <functional>

#include <tiledag/codegen/cpu/frame.h>
#include <tiledag/nodes/max_pool/cpu/cpu_kernel.h>

namespace tiledag::detail::pool {

inline constexpr AxisMask kWithinPlane = 1 << kDepth | 1 << kHeight | 1 << kWidth;

using Place = std::array<IrValue, 3>;  ///< depth, height and width

/// Neighbouring places, or those of a window, which are a dilation apart.
struct Range {
  IrValue first;
  IrValue count;
};
using IrWindow = std::array<Range, 3>;

struct Unit {
  IrValue group;
  Range planes;
  IrValue depth;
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
  const int place_bits;

  IrValue input(size_t axis) const { return inputs_[axis]; }
  IrValue output(size_t axis) const { return outputs_[axis]; }
  IrValue flat(const Place& place) const;
  /// A scalar i64 as `lanes` places.
  IrValue places(IrValue place, int lanes) const;

  IrValue quotient(IrValue a, IrValue b) const;
  IrValue remainder(IrValue a, IrValue b) const { return ir.sub(a, ir.mul(quotient(a, b), b)); }
  /// Runs `body` for each of a range, which may be empty.
  void for_each(const char* name, Range range, const std::function<void(IrValue)>& body) const;
  /// For a kernel that cut_into_units has planned.
  Unit unit(IrValue number) const;

  Range window(size_t axis, IrValue output) const;
  /// The windows whose first and last places enclose a place of the input.
  Range covering(size_t axis, IrValue input) const;
  /// Runs `body` for each of a window's places along an axis, in order. Unrolled, it repeats the
  /// last place in the stead of the padding.
  void for_each_tap(size_t axis, Range taps, bool unrolled,
                    const std::function<void(IrValue)>& body) const;

  /// Runs a store slot on the results of max_pool.
  void store_maxima(const SlotCursor& store, Lanes lanes, IrValue values, IrValue places) const;

 private:
  std::array<PoolAxis, 3> axes_;
  std::array<bool, 3> is_unit_;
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
