#pragma once

// Picks a region's schedule for a GPU, and works out the call's Params and grid. For example:
//
//   sum(f32[4096,512], {1})    ->    the schedule `inner reduce`, with a team of threads for each
//   row;
//                                    Params with the counts of groups and elements, and the strides

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <tiledag/tiling/gpu/gpu_schedule.h>
#include <tiledag/tiling/gpu/gpu_target.h>
#include <tiledag/tiling/region.h>

namespace tiledag::detail {

/// The kernel's parameters are, in order: one for each operand's address, one for each scalar (the
/// low bytes of its bits), and the Params struct. So a launch points at what it was given, and at
/// `params`. Grids and blocks have one dimension, and all shared memory is static.
struct GpuPlan {
  GpuSchedule schedule;
  std::string reason;
  std::vector<std::pair<std::string, std::string>> details;
  uint32_t blocks = 1;
  uint32_t threads = 1;
  std::vector<uint8_t> params;
  std::vector<int> axes = {};  ///< the region's, in the kernel's order; -1 for one of extent 1
};

/// No kernel has more parameters than this.
inline constexpr size_t kMaxGpuParameters = 1024;
/// A gated kernel has these after its scalars.
inline constexpr size_t kGateParameters = 3;

/// Reads each operand's `misalignment`. Throws IllegalSchedule for a forced schedule that cannot
/// run the region, and Error where the parameters pass the target's limit.
GpuPlan plan_for_gpu(const Region& region, const GpuTarget& target);

/// See Backend::reduction_pieces.
int64_t gpu_reduction_pieces(const Region& region, const GpuTarget& target);

}  // namespace tiledag::detail
