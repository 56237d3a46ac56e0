#pragma once

// What every path of the product works with: its numbers, its units, and the way to the store slot.

#include <functional>
#include <vector>

#include <tiledag/nodes/matmul/cpu/cpu_place.h>

namespace tiledag::detail::gemm {

/// A rectangle of one result, and one piece of its K. The places are those of its first element.
struct Unit {
  Place x;
  Place y;
  Place out;
  IrValue rows;
  IrValue columns;
  IrValue first_column;
  IrValue piece;
  IrValue piece_sums;  ///< in the workspace
};

/// One block of a unit's K.
struct DepthBlock {
  Place x;
  Place y;
  IrValue k;
  IrValue depth;
  IrValue is_first;
  IrValue is_last;
};

class ProductFrame {
 public:
  ProductFrame(const Frame& node, const CpuProductPlan& plan);

  const Ir& ir;
  const CpuProductSchedule& schedule;

  IrValue word(Word word) const { return words_[static_cast<size_t>(word)]; }
  IrValue buffer(Word offset) const { return ir.offset(ir.parameter(Ir::scratch), word(offset)); }

  void for_each_unit(const std::function<void(const Unit&)>& body) const;
  void for_each_step(const Unit& unit, const std::function<void(const DepthBlock&)>& body) const;
  /// Hands finished sums, at this place in the unit, to the store slot or the workspace.
  void finish(const Unit& unit, IrValue sums, IrValue first_row, IrValue rows, IrValue first_column,
              IrValue columns) const;
  /// The second kernel of a product that has pieces. Its units are the result's rows.
  void add_pieces() const;

  /// Runs `body` from `begin` by `step` while below `end`, which may be never.
  void for_range(const char* name, IrValue begin, IrValue end, IrValue step,
                 const std::function<void(IrValue)>& body) const;
  void for_range(const char* name, IrValue begin, IrValue end, int step,
                 const std::function<void(IrValue)>& body) const {
    for_range(name, begin, end, ir.i64(step), body);
  }
  void advance(Ir::Variable pointer, IrValue bytes) const {
    ir.set(pointer, ir.offset(ir.get(pointer), bytes));
  }
  IrValue ceil_div(IrValue a, IrValue b) const {
    return ir.binary(LLVMUDiv, ir.add(a, ir.sub(b, ir.i64(1))), b);
  }
  IrValue round_down(IrValue a, int power_of_two) const {
    return ir.binary(LLVMAnd, a, ir.i64(-power_of_two));
  }

  IrValue words_in(IrValue depth) const {
    return schedule.pairs ? ceil_div(depth, ir.i64(2)) : depth;
  }
  IrValue zeros(int lanes) const { return ir.constant(schedule.dtype, 0, lanes); }
  IrValue load_words(IrValue address, int lanes) const {
    return ir.load(ir.type_of(schedule.dtype, lanes), address);
  }
  /// Adds the products of two vectors of words.
  void accumulate(Ir::Variable sum, IrValue x, IrValue y) const;

 private:
  /// Moves along the outer axes [first, end) to the place with this row-major number.
  void move_outer(std::initializer_list<Place*> places, int first, int end, IrValue number) const;
  IrValue piece_row(IrValue piece, IrValue product, IrValue row) const;
  void store_row(const Place& out, IrValue columns,
                 const std::function<IrValue(IrValue bytes, int lanes)>& sums_at) const;
  IrValue add_pair_products(IrValue sum, IrValue x, IrValue y) const;

  const Frame& node_;
  bool is_in_place_;
  std::vector<IrValue> words_;
  Place x_;
  Place y_;
  Place out_;
};

// The loops of each ProductPath, over all the units of a call.

void emit_blocked(const ProductFrame& frame);
void emit_streamed(const ProductFrame& frame);
void emit_dots(const ProductFrame& frame);

}  // namespace tiledag::detail::gemm
