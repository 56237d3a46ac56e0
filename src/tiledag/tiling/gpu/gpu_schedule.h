#pragma once

#include <string>

#include <tiledag/tiling/schedule_kind.h>

namespace tiledag::detail {

/// With the region's graph and the architecture, this is all that a kernel is compiled for.
struct GpuSchedule {
  ScheduleKind kind = ScheduleKind::general;

  /// Two schedules have the same key only if they give the same code.
  std::string key() const;
};

}  // namespace tiledag::detail
