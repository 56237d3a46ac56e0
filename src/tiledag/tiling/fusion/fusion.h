#pragma once

// Groups a graph's outputs into as few loop nests as can hold them.

#include <vector>

#include <tiledag/dag/shapes/shapes.h>
#include <tiledag/tiling/fusion/region_builder.h>
#include <tiledag/tiling/node_step.h>

namespace tiledag::detail {

/// The steps that compute the outputs, in order. Each operand has its tensor's own strides.
/// Bit i of an output's `aliases` is set if its memory starts with the elements of input i.
std::vector<CallStep> fuse_steps(const ShapedGraph& shaped, const std::vector<int>& sections,
                                 const std::vector<Operand>& inputs,
                                 const std::vector<Operand>& outputs,
                                 const std::vector<uint64_t>& aliases, Temporaries& temporaries,
                                 bool on_gpu);

}  // namespace tiledag::detail
