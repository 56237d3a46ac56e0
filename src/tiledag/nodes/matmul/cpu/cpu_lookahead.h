#pragma once

// Asks for what will be packed next while tiles are multiplied, so that packing seldom waits.

#include <tiledag/nodes/matmul/cpu/cpu_frame.h>

namespace tiledag::detail::gemm {

/// The elements of a rectangle along each Axis.
using RectangleSizes = std::array<IrValue, 3>;

/// Asks for a few whole runs of x at each tile. That suits a small rectangle. Where x lies along K,
/// the tile's loop walks along one of them, since a whole run at once stalls the arithmetic.
class Lookahead {
 public:
  Lookahead(const ProductFrame& frame, const Place& place, const RectangleSizes& sizes,
            IrValue tiles);
  /// `cached` is as long as a run, and is asked for once none is left.
  void begin_tile(IrValue cached) const;
  void take_turn(IrValue turn) const;

 private:
  const ProductFrame& frame_;
  std::optional<Place::Runs> runs_;
  Ir::Variable done_ = {};
  IrValue each_tile_ = nullptr;
  std::optional<Ir::Variable> walked_;
};

/// Asks for two lines at each turn of the tiles' own loop. More at once would fill the queue of
/// misses, and stall the arithmetic. It begins as late as it can, so that the lines stay in L2.
class SteadyLookahead {
 public:
  SteadyLookahead(const ProductFrame& frame, const Place& place, const RectangleSizes& sizes,
                  IrValue tiles, IrValue turns_of_tile);
  void begin_tile() const;
  void take_turn() const;

 private:
  const Ir& ir_;
  std::optional<Place::Runs> runs_;
  IrValue turns_of_tile_;
  IrValue half_ = nullptr;  ///< the bytes between the two lines of a turn
  Ir::Variable spare_turns_ = {};
  Ir::Variable runs_left_ = {};
  Ir::Variable run_ = {};
  Ir::Variable within_ = {};
  Ir::Variable is_at_work_ = {};
};

}  // namespace tiledag::detail::gemm
