#pragma once

// Lays a DAG out in layers from top to bottom, with few crossings, in about linear time.

#include <cstddef>
#include <vector>

namespace tiledag::detail::report {

struct Box {
  double width = 0;
  std::vector<size_t> sources = {};  ///< earlier boxes, from left to right

  // What lay_out finds.
  int layer = 0;
  double x = 0;  ///< of the middle
  /// Where all that leaves the box passes each layer below it, until its last user. In a huge
  /// graph the longest lines have no such lane.
  std::vector<double> lane = {};

  /// Where the line from one of its sources arrives, from the middle.
  double port(size_t source) const;
};

/// Gives the width of the whole, whose left edge is at 0.
double lay_out(std::vector<Box>& boxes);

}  // namespace tiledag::detail::report
