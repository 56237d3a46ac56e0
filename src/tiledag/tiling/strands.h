#pragma once

// x[0::2] and x[1::2] are two operands of a region, but together they are every element of a run.
// Such operands are *strands* that are woven together. A kernel moves the whole run in vectors, and
// parts or joins the strands in registers:
//
//   a0 b0 a1 b1 a2 b2 a3 b3    <->    a0 a1 a2 a3,  b0 b1 b2 b3

#include <vector>

#include <tiledag/tiling/region.h>

namespace tiledag::detail {

struct Strand {
  int count = 0;  ///< of the strands in its run, which is its stride; 0 for any other operand
  int phase = 0;  ///< its place among them
  int first = 0;  ///< the operand that has the phase 0

  explicit operator bool() const { return count != 0; }
  bool leads() const { return count != 0 && phase == 0; }
  bool is_with(const Strand& other) const { return count != 0 && other && first == other.first; }
};

/// For each operand, along the inner axis. The strands of a run are all read, or all written.
std::vector<Strand> strands_of(const Region& region);

/// Spells out the tiny inner loops that a reshape leaves, with a copy of the formula for each turn.
/// Nearest upsampling in the loops [H,2,W,2] becomes four outputs in [H,W], which are two pairs of
/// strands. So vectors run along W, and each element is loaded once.
Region unroll_tiny_loops(Region region, bool on_gpu);

}  // namespace tiledag::detail
