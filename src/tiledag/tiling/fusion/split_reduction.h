#pragma once

// Spreads a reduction that has few groups over the machine. The sum of f32[1000000], in 16 pieces:
//
//   sum: [1000000] -> []    becomes    sum of each piece: [1000000] -> [16];  sum: [16] -> []

#include <functional>
#include <vector>

#include <tiledag/tiling/fusion/region_builder.h>
#include <tiledag/tiling/node_step.h>

namespace tiledag::detail {

/// Asks `pieces_for` about each region that reduces. Where it wants more than one, each pass over
/// the groups becomes a region that reduces their pieces, and a small one that reduces the results.
/// Running sums have no pass of their own: a piece takes them beside its own maximum.
std::vector<CallStep> split_reductions(std::vector<CallStep> steps,
                                       const std::function<int64_t(const Region&)>& pieces_for,
                                       Temporaries& temporaries);

}  // namespace tiledag::detail
