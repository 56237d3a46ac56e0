#pragma once

#include <vector>

#include <tiledag/dag/shapes/shapes.h>

namespace tiledag::detail {

struct SlicedGraph {
  ShapedGraph shaped;
  std::vector<int> slices;
};

/// A slice that would load many values of earlier ones computes again those that follow cheaply
/// from the rest. So the gradient of a chain keeps a few forward values for each slice, and not
/// all.
SlicedGraph with_recomputed_values(const ShapedGraph& shaped, const std::vector<int>& slices);

}  // namespace tiledag::detail
