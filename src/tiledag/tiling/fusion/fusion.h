#pragma once

// Groups a graph's outputs into as few loop nests as can hold them.

#include <vector>

#include <tiledag/dag/shapes/shapes.h>
#include <tiledag/tiling/fusion/region_builder.h>
#include <tiledag/tiling/node_step.h>

namespace tiledag::detail {

/// The steps that compute the outputs, in order. Each operand has its tensor's own strides.
std::vector<CallStep> fuse_steps(const ShapedGraph& shaped, const std::vector<int>& sections,
                                 const std::vector<Operand>& inputs,
                                 const std::vector<Operand>& outputs, Temporaries& temporaries,
                                 bool on_gpu);

}  // namespace tiledag::detail
