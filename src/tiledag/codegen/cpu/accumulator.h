#pragma once

// The arithmetic of one reduction, in two levels. A partial covers a segment, in the fewest
// instructions. A total covers many segments: there a sum of f32 is held in f64, and one of f64
// with its rounding errors, so that long sums are more accurate than pairwise ones.

#include <vector>

#include <tiledag/codegen/cpu/ir.h>
#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail {

class Accumulator {
 public:
  /// One value, or a sum and its correction.
  using Total = std::vector<IrValue>;

  Accumulator(const Ir& ir, const Node& reduction, bool has_segments);

  IrValue empty_partial(int lanes) const;
  /// `repeats`, if not null, tells the lanes that were already taken.
  IrValue take(IrValue partial, IrValue values, IrValue repeats) const;

  Total empty_total(int lanes) const;
  Total absorb(const Total& total, IrValue partial) const;
  /// Joins the lanes pairwise, until so many are left.
  Total folded(Total total, int lanes) const;
  IrValue result(const Total& total) const;

 private:
  bool picks_float() const;
  IrValue join(IrValue a, IrValue b) const;
  Total add_exactly(const Total& total, IrValue value) const;
  IrValue nan_shift(IrValue like) const;
  IrValue flip_negatives(IrValue bits) const;
  IrValue encode(IrValue values) const;

  const Ir& ir_;
  NodeId origin_;
  Op op_;
  DType dtype_;
  bool has_segments_;
  bool widens_;
  bool compensates_;
};

}  // namespace tiledag::detail
