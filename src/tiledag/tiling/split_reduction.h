#pragma once

#include <vector>

#include <tiledag/tiling/region_builder.h>

namespace tiledag::detail {

/// Spreads a reduction that has few groups over the machine. Each pass becomes a region that
/// reduces `pieces` pieces of each group, and a small one that reduces their results.
std::vector<Region> split_reduction(const Region& region, int64_t pieces, Temporaries& temporaries);

}  // namespace tiledag::detail
