#pragma once

// Moves a tile of each staged operand between its tensor and its dense buffer.

#include <vector>

#include <tiledag/codegen/cpu/region_frame.h>

namespace tiledag::detail {

class Staging {
 public:
  /// To be made before the loop over tiles.
  explicit Staging(const RegionFrame& frame);

  void copy_in(const Tile& tile) const;
  /// The random numbers of one segment of a reduction, where their node is needed.
  void draw(const Tile& segment, const std::vector<bool>& is_needed) const;
  void copy_out(const Tile& tile) const;

 private:
  /// The short rows that a buffer holds. Those of a broadcast input serve many tiles.
  struct Filled {
    Ir::Variable address;
    Ir::Variable rows;
  };

  const RegionFrame& frame_;
  std::vector<Filled> filled_;  ///< by operand
};

}  // namespace tiledag::detail
