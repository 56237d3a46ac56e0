#pragma once

// Trades arithmetic for memory across sections. Of a long chain b = f(a), c = f(b), d = f(c) ...
// and its gradient:
//
//   the gradient's section loads a, b, c, d ...    ->    it loads a, and computes b, c, d ... again

#include <vector>

#include <tiledag/dag/shapes/shapes.h>

namespace tiledag::detail {

struct SectionedGraph {
  ShapedGraph shaped;
  std::vector<int> sections;
};

/// A section that would load many values of earlier ones computes again those that follow cheaply
/// from the rest. So the gradient of a chain keeps a few forward values for each section, and not
/// all.
SectionedGraph with_recomputed_values(ShapedGraph shaped, std::vector<int> sections);

}  // namespace tiledag::detail
