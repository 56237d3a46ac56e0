#pragma once

// Sums that can be taken in the same pass as the maximum that they depend on. In
//
//   peak = amax(x);  total = sum(exp(x - peak))
//
// a total that was taken with too low a peak is put right by a factor of exp(low - peak). So a
// thread, or a piece, can follow its own running maximum, and x is read once for both. The same
// holds for the first place of the maximum: one that was found with too low a peak is dropped.

#include <vector>

#include <tiledag/tiling/graph_analysis.h>
#include <tiledag/tiling/region.h>

namespace tiledag::detail {

struct RunningSum {
  /// With s = x - peak. log1p needs `rest` and `ties`, which are only ever added up again. So an
  /// element that ties with the peak may be counted in either.
  enum Term : uint8_t {
    weights,  ///< exp(s)
    rest,     ///< exp(s) - (s == 0)
    ties,     ///< s == 0
    scaled,   ///< exp(s), with s first multiplied or divided by what a group shares: a temperature
    place,    ///< not a sum, but the minimum of select(x == peak, index, the largest integer)
  };
  NodeId sum;
  NodeId peak;
  Term term;

  /// Whether it runs by the graph's own formula for its terms. The others have one that rounds
  /// less.
  bool runs_as_written() const { return term >= scaled; }
};

/// Those of a region's graph, if a pass does nothing else. A peak that is replaced by a constant
/// where it is not finite counts too. `is_piece` says that split_reduction made the region.
std::vector<RunningSum> running_sums(const FlatGraph& graph,
                                     const std::function<bool(size_t)>& is_full, bool is_piece);
std::vector<RunningSum> running_sums(const Region& region);

}  // namespace tiledag::detail
