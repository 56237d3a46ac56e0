#pragma once

// Sums that can be taken in the same pass as the maximum that they depend on. In
//
//   peak = amax(x);  total = sum(exp(x - peak))
//
// a total that was taken with too low a peak is put right by a factor of exp(low - peak). So a
// thread, or a piece, can follow its own running maximum, and x is read once for both.

#include <vector>

#include <tiledag/tiling/graph_analysis.h>
#include <tiledag/tiling/region.h>

namespace tiledag::detail {

struct RunningSum {
  /// With s = x - peak. log1p needs the last two, which are only ever added up again. So an
  /// element that ties with the peak may be counted in either.
  enum Term : uint8_t {
    weights,  ///< exp(s)
    rest,     ///< exp(s) - (s == 0)
    ties,     ///< s == 0
  };
  NodeId sum;
  NodeId peak;
  Term term;
};

/// Those of a region's graph, if a pass does nothing else. A peak that is replaced by a constant
/// where it is not finite counts too. `is_piece` says that split_reduction made the region.
std::vector<RunningSum> running_sums(const FlatGraph& graph, const GroupPasses& passes,
                                     bool is_piece);
std::vector<RunningSum> running_sums(const Region& region);

}  // namespace tiledag::detail
