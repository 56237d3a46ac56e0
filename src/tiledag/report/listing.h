#pragma once

// A step's code, with the origin of each line.

#include <string>
#include <vector>

#include <tiledag/dag/ir/flat_graph.h>
#include <tiledag/runtime/backend.h>

namespace tiledag::detail::report {

struct Listing {
  struct Line {
    std::string text;
    NodeId origin = -1;
  };
  std::vector<Line> lines;
  std::string note;                ///< why there are no lines
  std::vector<FlatGraph> lowered;  ///< what the code was generated from
};

/// The lines are those of an ordinary compile. A second one, with line information, says where
/// they come from. `cuda` is the step's source, which PTX and SASS refer to. Code that no
/// node accounts for is `host`'s: a hand-written node's, or -1.
Listing listing_of(const PlannedStep& step, Stage stage, NodeId host, const Listing* cuda);

}  // namespace tiledag::detail::report
