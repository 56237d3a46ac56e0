#pragma once

// Picks a region's schedule for a CPU, and works out the call's Params. For example:
//
//   f32[4096,512] + f32[512]    ->    the schedule `rows`, with its lanes and each operand's
//   access;
//                                     Params with the extents, the tiles' sizes and the strides

#include <string>
#include <utility>
#include <vector>

#include <tiledag/tiling/cpu/cpu_schedule.h>
#include <tiledag/tiling/cpu/cpu_target.h>
#include <tiledag/tiling/region.h>

namespace tiledag::detail {

/// An axis of a kernel's walk, apart from one call's sizes.
struct CpuWalkAxis {
  int source;     ///< the region's axis; -1 for the pieces
  int64_t block;  ///< what is wanted, which the extent may cut short
  int64_t least;  ///< the kernel needs this many elements in each block
};

struct CpuPlan {
  CpuSchedule schedule;
  std::string reason;
  std::vector<int64_t> params;  ///< see CpuParams
  int64_t units = 1;
  int64_t scratch_bytes = 0;  ///< for each thread
  /// More threads than this would cost more to start than they save.
  int64_t useful_threads = 1;
  std::vector<CpuWalkAxis> axes = {};
};

/// Throws IllegalSchedule for a forced schedule that cannot run the region.
CpuPlan plan_for_cpu(const Region& region, const CpuTarget& target);

/// For work of so many cycles of arithmetic, which moves so many bytes.
int64_t useful_threads(double cycles, double bytes, const CpuTarget& target);

int64_t cpu_reduction_pieces(const Region& region, const CpuTarget& target);

std::vector<std::pair<std::string, std::string>> describe_cpu_plan(const Region& region,
                                                                   const CpuPlan& plan);

}  // namespace tiledag::detail
