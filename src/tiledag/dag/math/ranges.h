#pragma once

// What an f32 value can be, as far as its formula tells. A function needs no code for arguments
// that cannot come: x - amax(x) is at most 0, so its exp cannot overflow.

#include <cmath>
#include <vector>

#include <tiledag/dag/math/expr.h>

namespace tiledag::detail::numerics {

/// Any value may also be NaN.
struct Range {
  float low = -INFINITY;
  float high = INFINITY;
};

/// Of the nodes of one graph, which may grow between two questions.
class Ranges {
 public:
  Range of(Expr x);

 private:
  Range of_next(const FlatGraph& graph, const Node& node) const;
  Range of_product(const FlatGraph& graph, NodeId a, NodeId b) const;

  std::vector<Range> ranges_;
};

/// max for at_least and min for at_most, if a select of floats is one of those with a constant
/// bound. They differ only in the sign of a zero.
std::optional<Op> extreme_of_clamp(const FlatGraph& graph, const Node& select);

}  // namespace tiledag::detail::numerics
