#pragma once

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

struct CpuTarget;

/// How tests steer a planner.
struct Overrides {
  /// Binds the regions of its own sort: those with a reduction, or those without.
  std::optional<ScheduleKind> schedule = {};
  /// Plans as if the tensors were huge beside the machine, so that small ones get many tiles,
  /// threads, streaming stores, pieces and 64-bit indices.
  bool as_if_huge = false;
  /// For a matrix product on a GPU, where not 0: the columns of a tile, and about how many pieces
  /// the sum is cut into.
  int tile_columns = 0;
  int pieces = 0;
  /// For a matrix product on a CPU: another processor, whose tiles are compiled for this one.
  const CpuTarget* tiles_for = nullptr;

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
