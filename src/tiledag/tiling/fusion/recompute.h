#pragma once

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
SectionedGraph with_recomputed_values(const ShapedGraph& shaped, const std::vector<int>& sections);

}  // namespace tiledag::detail
