#pragma once

// Places a value, and all that it needs, in one loop nest.

#include <array>
#include <functional>
#include <map>
#include <vector>

#include <tiledag/dag/shapes/shapes.h>

namespace tiledag::detail {

/// For each axis of a value, the loop that runs along it; -1 for an extent of 1.
using AxisMap = std::array<int8_t, kMaxRank>;

struct LoopSpace {
  Dims extents;
  AxisMask reduced = 0;
};

struct Placement {
  LoopSpace space;
  AxisMap root;
  /// Each node that is needed, with every way in which it is laid along the loops.
  std::map<NodeId, std::vector<AxisMap>> uses;
  /// Reductions that do not fit these loops. They must be computed first, and stored.
  std::vector<NodeId> misfits;
};

/// `is_stored` tells the nodes that an earlier kernel has written.
Placement place(const ShapedGraph& shaped, NodeId root,
                const std::function<bool(NodeId)>& is_stored);

/// The same, in loops over the root's own axes, which no reduction fits.
Placement place_elementwise(const ShapedGraph& shaped, NodeId root,
                            const std::function<bool(NodeId)>& is_stored);

/// Loops over the axes of a shape that are not 1.
LoopSpace loops_over(const Dims& shape, AxisMask reduced = 0);
/// How that shape lies along those loops.
AxisMap along_own_loops(const Dims& shape);

/// How many of a node's first operands give it elements, and not just a shape.
size_t data_operand_count(const ShapedGraph& shaped, NodeId id);

/// How many elements a reduction, or an extent, takes for each result.
int64_t group_size(const ShapedGraph& shaped, NodeId id);

/// How operand `i` of a node lies along the loops, given how the node does.
AxisMap operand_map(const ShapedGraph& shaped, NodeId id, size_t i, const AxisMap& map,
                    const LoopSpace& space);

}  // namespace tiledag::detail
