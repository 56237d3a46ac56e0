// The transposed schedule. A block takes a tile of the last two axes. Operands that run down its
// columns pass through shared memory, so that every global access is coalesced.

#include <algorithm>
#include <bit>
#include <cstdlib>

#include <fmt/core.h>

#include <tiledag/dag/shapes/layout.h>
#include <tiledag/tiling/gpu/plan_draft.h>

namespace tiledag::detail::gpu {
namespace {

constexpr int64_t kSharedBytes = 48 * 1024;
constexpr int kBankBytes = 4;

bool disagrees(const PlanDraft& draft, size_t operand) {
  const size_t inner = draft.rank() - 1;
  return draft.is_plain(operand) && std::abs(draft.stride(operand, inner)) > 1 &&
         draft.closest_axis(operand) != static_cast<int>(inner);
}

/// As square as the extents allow, with rows that fill a cache line.
void shape_tile(PlanDraft& draft) {
  GpuSchedule& schedule = draft.schedule;
  const size_t inner = draft.rank() - 1;
  int widest = 1;
  for (size_t operand = 0; operand < draft.operand_count(); ++operand) {
    if (draft.is_plain(operand)) widest = std::max(widest, draft.size(operand));
  }
  const int64_t abreast = std::clamp(kLineBytes / (schedule.width * widest), 8, kWarp);
  const int64_t area = int64_t{schedule.threads} * schedule.unroll * schedule.width;
  const int64_t side = int64_t{1} << std::bit_width(static_cast<uint64_t>(area)) / 2;

  int64_t columns = std::max(side, abreast * schedule.width);
  columns = std::max(columns, area / power_above(draft.extent(inner - 1)));
  columns = std::min(columns, power_above(draft.extent(inner)));
  schedule.tile_columns = static_cast<int>(columns);
  schedule.tile_rows = static_cast<int>(area / columns);
  schedule.abreast = static_cast<int>(std::min(abreast, columns / schedule.width));
}

// A tile is held column by column. The threads that sit abreast read columns that are `width`
// apart, so padding after every `width` columns moves each of them to banks of its own.
void stage_operands(PlanDraft& draft) {
  GpuSchedule& schedule = draft.schedule;
  const size_t down = draft.rank() - 2;
  int64_t shared_bytes = 0;
  for (size_t index = 0; index < draft.operand_count(); ++index) {
    GpuOperand& operand = schedule.operands[index];
    if (operand.access != GpuAccess::transposed) continue;
    const int size = draft.size(index);
    const int padding =
        std::max({std::min(kLineBytes / schedule.abreast, kVectorBytes), kBankBytes, size}) / size;
    const int64_t bytes = round_up(size * (schedule.tile_columns * schedule.tile_rows +
                                           schedule.tile_columns / schedule.width * padding),
                                   kVectorBytes);
    if (shared_bytes + bytes > kSharedBytes) {
      operand.access = GpuAccess::strided;
      continue;
    }
    shared_bytes += bytes;
    operand.padding = padding;
    operand.staged_width = static_cast<int>(
        !has_axis(operand.unit_axes, down)
            ? 1
            : std::min<int64_t>({padding, schedule.unroll * schedule.width, schedule.tile_rows,
                                 power_dividing(draft.extent(down))}));
    draft.align(index, operand.staged_width, AxisMask{1} << down);
  }
}

}  // namespace

int transposed_axis(const PlanDraft& draft) {
  std::vector<bool> counts(draft.operand_count());
  for (size_t operand = 0; operand < counts.size(); ++operand) {
    counts[operand] = disagrees(draft, operand);
  }
  return draft.favourite_axis(counts);
}

GpuPlan plan_transposed(PlanDraft draft, int across) {
  const size_t inner = draft.rank() - 1;
  const size_t down = inner - 1;
  std::vector<int> order;
  for (int axis = 0; axis < static_cast<int>(inner); ++axis) {
    if (axis != across) order.push_back(axis);
  }
  order.insert(order.end(), {across, static_cast<int>(inner)});
  draft.order_axes(order);
  draft.run_vectors_along(inner);

  GpuSchedule& schedule = draft.schedule;
  schedule.kind = ScheduleKind::transposed;
  for (size_t operand = 0; operand < draft.operand_count(); ++operand) {
    if (disagrees(draft, operand) && draft.closest_axis(operand) == static_cast<int>(down)) {
      schedule.operands[operand].access = GpuAccess::transposed;
    }
  }
  schedule.width =
      static_cast<int>(std::min<int64_t>(draft.full_width(), power_dividing(draft.extent(inner))));
  schedule.unroll = draft.best_unroll();
  shape_tile(draft);
  stage_operands(draft);
  for (size_t operand = 0; operand < draft.operand_count(); ++operand) {
    if (schedule.operands[operand].access != GpuAccess::contiguous) continue;
    draft.align(operand, schedule.width, AxisMask{1} << inner);
  }

  const int64_t tiles_across = ceil_div(draft.extent(inner), schedule.tile_columns);
  const int64_t tiles_down = ceil_div(draft.extent(down), schedule.tile_rows);
  draft.add_index("rows", draft.extent(down));
  draft.add_index("columns", draft.extent(inner));
  draft.add_divisor("tiles_across", tiles_across);
  draft.add_divisor("tiles_down", tiles_down);
  draft.add_extents(0, down);
  std::string reason = fmt::format(
      "operands disagree on the inner axis (one of {}, or one of {}), so tiles are transposed in "
      "shared "
      "memory",
      draft.extent(inner), draft.extent(down));
  const int64_t blocks = tiles_across * tiles_down * draft.count(0, down);
  const int threads = schedule.threads;
  return std::move(draft).finish(std::move(reason), blocks, threads);
}

}  // namespace tiledag::detail::gpu
