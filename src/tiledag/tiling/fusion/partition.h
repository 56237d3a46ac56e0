#pragma once

// Cuts one call of a graph into steps: Regions, each of which becomes a kernel, and the steps of
// hand-written nodes.

#include <functional>
#include <vector>

#include <tiledag/dag/shapes/shapes.h>
#include <tiledag/tiling/node_step.h>

namespace tiledag::detail {

struct TensorLayout {
  Dims strides;
  int misalignment = 0;
  /// Of an output: bit i is set if it is input i, element for element.
  uint64_t aliases = 0;
};

struct Partition {
  std::vector<CallStep> steps;  ///< in the order in which they run
  std::vector<int64_t> temporary_bytes;
};

struct PartitionTarget {
  std::function<int64_t(const Region&)> pieces_for;  ///< its choice of Region::pieces
  bool is_gpu = false;
};

Partition partition(const ShapedGraph& shaped, const std::vector<TensorLayout>& inputs,
                    const std::vector<TensorLayout>& outputs, const PartitionTarget& target);

}  // namespace tiledag::detail
