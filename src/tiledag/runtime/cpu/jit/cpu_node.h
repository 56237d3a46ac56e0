#pragma once

#include <memory>

#include <tiledag/runtime/backend.h>
#include <tiledag/tiling/cpu/cpu_target.h>

namespace tiledag::detail {

std::unique_ptr<PlannedRegion> plan_cpu_node(NodeStep step, const CpuTarget& target,
                                             bool can_launch, const Overrides& overrides);

}  // namespace tiledag::detail
