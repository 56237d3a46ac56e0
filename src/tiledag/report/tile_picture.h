#pragma once

#include <string>

#include <tiledag/tiling/cpu/cpu_target.h>
#include <tiledag/tiling/gpu/gpu_target.h>
#include <tiledag/tiling/node_step.h>

namespace tiledag::detail::report {

/// A figure of how a region's loop nest is cut into tiles, a tile into vectors, and those into
/// lanes.
std::string tile_picture(const Region& region, const CpuTarget& target);
std::string tile_picture(const Region& region, const GpuTarget& target);
/// Nothing, for a node whose plan gives no NodeTiles.
std::string tile_picture(const NodeStep& step, const CpuTarget& target);
std::string tile_picture(const NodeStep& step, const GpuTarget& target);

}  // namespace tiledag::detail::report
