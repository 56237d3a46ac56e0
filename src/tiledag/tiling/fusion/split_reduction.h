#pragma once

// Spreads a reduction that has few groups over the machine. The sum of f32[1000000], in 16 pieces:
//
//   sum: [1000000] -> []    becomes    sum of each piece: [1000000] -> [16];  sum: [16] -> []

#include <vector>

#include <tiledag/tiling/fusion/region_builder.h>
#include <tiledag/tiling/running_sums.h>

namespace tiledag::detail {

/// Spreads a reduction that has few groups over the machine. Each pass becomes a region that
/// reduces `pieces` pieces of each group, and a small one that reduces their results. The `running`
/// sums have no pass of their own: a piece takes them beside its own maximum.
std::vector<Region> split_reduction(const Region& region, int64_t pieces,
                                    const std::vector<RunningSum>& running,
                                    Temporaries& temporaries);

}  // namespace tiledag::detail
