#pragma once

// The three slots of a product, by the names of its axes.

#include <optional>

#include <tiledag/codegen/cpu/frame.h>
#include <tiledag/nodes/matmul/cpu/cpu_plan.h>

namespace tiledag::detail::gemm {

class Line;

/// Asks for a line to be brought as far as L2.
void prefetch_far(const Ir& ir, IrValue address);

/// A slot at one element.
class Place {
 public:
  /// `own` names the slot's last two axes.
  Place(const Ir& ir, const Slot& slot, SlotCursor cursor, std::array<Axis, 2> own);

  Place moved(Axis axis, IrValue steps) const { return moved_outer(number_of(axis), steps); }
  Place moved_outer(int axis, IrValue steps) const;
  /// Computes all that is the same along the axis.
  Line line(Axis axis) const;

  /// Asks for the next `count` elements of each tensor that is contiguous along the axis.
  void prefetch(Axis axis, int count) const;

  /// Evenly spaced ranges of memory. The first begins with a cache line.
  struct Runs {
    IrValue first;
    IrValue count;
    IrValue stride;
    IrValue bytes;
    int element_bytes;
  };
  /// Where a rectangle of the slot's first tensor that is contiguous along one of its axes, and
  /// moves along the other, lies.
  std::optional<Runs> runs(const std::array<IrValue, 3>& sizes) const;

 private:
  friend class Line;
  int number_of(Axis axis) const {
    return static_cast<int>(slot_->rank()) - (axis == own_[0] ? 2 : 1);
  }
  bool is_contiguous(size_t operand, Axis axis) const;

  const Ir* ir_;
  const Slot* slot_;
  SlotCursor cursor_;
  std::array<Axis, 2> own_;
};

/// A slot along one axis.
class Line {
 public:
  Line(Place start, Axis axis);

  /// `left`, if not null, is how many elements exist from `at` on: at least 1.
  IrValue load(IrValue at, int lanes, IrValue left) const;
  /// The same, where `left` is known to be no more than `lanes`.
  IrValue load_few(IrValue at, int lanes, IrValue left) const;
  void store(IrValue at, IrValue sums, IrValue left) const;

 private:
  Place start_;
  int axis_;
  SlotCursor cursor_;
};

}  // namespace tiledag::detail::gemm
