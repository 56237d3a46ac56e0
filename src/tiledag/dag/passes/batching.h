#pragma once

#include <optional>
#include <vector>

#include <tiledag/dag/shapes/shapes.h>

namespace tiledag::detail {

/// The graph that does the same for each item of a batch. The inputs that `is_batched` marks, and
/// all that depends on them, have the batch as a new first axis. So `x - sum(x, {0}) * w` becomes
/// `x - unsqueeze(sum(x, {1}), {1}) * w`. There is none if the batch reaches a hand-written
/// node that cannot take it, an operand is packed or scalar, or a value would have too many axes.
std::optional<FlatGraph> batched_graph(const ShapedGraph& item,
                                       const std::vector<bool>& is_batched);

}  // namespace tiledag::detail
