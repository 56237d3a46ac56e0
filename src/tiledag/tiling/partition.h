#pragma once

// Cuts one call of a graph into Regions, each of which becomes a kernel.

#include <functional>
#include <vector>

#include <tiledag/dag/shapes.h>
#include <tiledag/tiling/region.h>

namespace tiledag::detail {

struct TensorLayout {
  Dims strides;
  int misalignment = 0;
  /// Of an output: bit i is set if it is input i, element for element.
  uint64_t aliases = 0;
};

struct Partition {
  std::vector<Region> regions;  ///< in the order in which they run
  std::vector<int64_t> temporary_bytes;
};

/// `pieces_for` is the target's choice of Region::pieces.
Partition partition(const ShapedGraph& shaped, const std::vector<TensorLayout>& inputs,
                    const std::vector<TensorLayout>& outputs,
                    const std::function<int64_t(const Region&)>& pieces_for);

}  // namespace tiledag::detail
