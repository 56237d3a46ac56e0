#pragma once

// What the planners of the CPU and of the GPU share.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace tiledag::detail {

/// The families of schedules, on every target.
enum class ScheduleKind : uint8_t {
  flat,
  rows,
  short_rows,
  transposed,
  general,       ///< legal for every region that has no reduction
  inner_reduce,  ///< lanes run along a reduced axis; legal for every region that has a reduction
  outer_reduce,  ///< lanes run along a kept axis
  short_reduce,  ///< each lane has a group of its own, of a few adjacent elements
};

inline constexpr std::string_view kScheduleNames[] = {"flat",         "rows",        "short rows",
                                                      "transposed",   "general",     "inner reduce",
                                                      "outer reduce", "short reduce"};

constexpr std::string_view schedule_name(ScheduleKind kind) {
  return kScheduleNames[static_cast<int>(kind)];
}

/// What the description of every machine has. A planner knows nothing else of where code will run.
struct MachineTarget {
  /// What it costs to start a task on another thread, or a kernel, beside an ordinary machine.
  double start_cost = 1;
  /// Takes the planner's choice from it, for the regions of its own sort: those with a reduction,
  /// or those without. An export does that for the kernel that must run any sizes.
  std::optional<ScheduleKind> schedule = {};

  /// The work that is worth a start, given what is on an ordinary machine.
  int64_t worth_starting(int64_t ordinary, int64_t least = 1) const {
    return std::max(least, static_cast<int64_t>(start_cost * static_cast<double>(ordinary)));
  }
  std::optional<ScheduleKind> forced(bool has_reduction) const {
    if (schedule && (*schedule >= ScheduleKind::inner_reduce) == has_reduction) return schedule;
    return std::nullopt;
  }
};

/// Thrown by a planner for a forced schedule that cannot run the region.
class IllegalSchedule : public std::invalid_argument {
 public:
  explicit IllegalSchedule(ScheduleKind kind)
      : std::invalid_argument(std::string(schedule_name(kind))) {}
};

}  // namespace tiledag::detail
