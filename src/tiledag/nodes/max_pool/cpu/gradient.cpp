// max_pool_grad and max_pool_take on the CPU.

#include <algorithm>

#include <fmt/core.h>

#include <tiledag/dag/shapes/layout.h>
#include <tiledag/nodes/max_pool/cpu/gradient.h>

namespace tiledag::detail {
namespace pool {
namespace {

struct GatherSchedule {
  int lanes;
  Strays strays;
  bool overlaps;  ///< the last vector of planes may go back over the one before it
  bool streams;
  std::array<bool, 3> has_few;  ///< no place of the axis lies under more than two windows
};

using WindowCursors = std::array<SlotCursor, 2>;  ///< dout and index

/// Visits so many windows along each axis from `axis` on, in order.
void for_each_window_over(const PoolLoops& loops, const GatherSchedule& schedule, size_t axis,
                          const Place& counts, const WindowCursors& first,
                          const std::function<void(const WindowCursors&)>& body) {
  if (axis == counts.size()) return body(first);
  const auto visit = [&](IrInt window) {
    const auto along = static_cast<int>(kDepth + axis);
    for_each_window_over(loops, schedule, axis + 1, counts,
                         {first[0].moved(along, window), first[1].moved(along, window)}, body);
  };
  if (!schedule.has_few[axis] || counts[axis].is(1))
    return for_each_in("window", {0, counts[axis]}, visit);
  const auto visit_one_or_two = [&] {
    visit(0);
    loops.ir.when(counts[axis] > 1, [&] { visit(1); });
  };
  loops.ir.when(counts[axis] > 0, visit_one_or_two, {}, Ir::Likelihood::usual);
}

/// Each lane has the same element of another plane, and adds up the windows over it.
void emit_gather(const PoolLoops& loops, GatherSchedule schedule) {
  const Ir& ir = loops.ir;
  const Lanes lanes = {kPlanes, schedule.lanes};
  IrValue zeros = ir.constant(loops.dtype, 0, lanes.count);
  loops.for_each_unit([&](const Unit& unit) {
    const Ir::Variable counts = ir.variable(ir.constant(DType::i32, 0, lanes.count), "counts");
    const Range layers = loops.covering(0, unit.depth);
    const Range rows = loops.covering(1, unit.rows.first);
    const auto line_of = [&](GradientSlot slot, IrInt depth, IrInt row) {
      return loops.frame.slot(slot).at({unit.group, unit.planes.first, depth, row});
    };
    const SlotCursor lines[] = {line_of(kValues, layers.first, rows.first),
                                line_of(kIndex, layers.first, rows.first),
                                line_of(kStore, unit.depth, unit.rows.first)};
    for_each_in("column", unit.columns, [&](IrInt column) {
      const Range columns = loops.covering(2, column);
      const Place windows = {layers.count, rows.count, columns.count};
      const IrInt place = loops.flat({unit.depth, unit.rows.first, column});
      const IrInt wide_places = place.spread(64, lanes.count);
      const IrInt narrow_places = place.spread(32, lanes.count);
      const SlotCursor dout = lines[kValues].moved(kWidth, columns.first);
      const SlotCursor indices = lines[kIndex].moved(kWidth, columns.first);
      const SlotCursor dx = lines[kStore].moved(kWidth, column).streaming(schedule.streams);
      cover_overlapping("plane", unit.planes.count, lanes.count, [&](IrInt plane, IrInt due) {
        const WindowCursors firsts = {dout.moved(kPlanes, plane), indices.moved(kPlanes, plane)};
        const IrInt is_new =
            IrInt(ir.lane_numbers(32, lanes.count)) >= (due - plane).spread(32, lanes.count);
        const Ir::Variable sum = ir.variable(zeros, "sum");
        for_each_window_over(loops, schedule, 0, windows, firsts, [&](const WindowCursors& at) {
          const IrInt index = at[kIndex].load(lanes);
          const IrInt is_here =
              index == (Ir::element_bits(index) == 32 ? narrow_places : wide_places);
          ir.add_to(sum, ir.select(is_here, at[kValues].load(lanes), zeros));
          count_lanes(ir, counts, schedule.overlaps ? is_here & is_new : is_here);
        });
        dx.moved(kPlanes, plane).store(lanes, std::array{ir.get(sum)});
      });
    });
    if (schedule.strays == Strays::counted) store_count(loops.frame, unit.number, counts);
  });
}

CpuNodeKernel gather_kernel(const PoolLayout& layout, Strays strays, const CpuTarget& target) {
  constexpr int64_t kBlockColumns = 1024;
  // Several registers share the cost of the loops over windows.
  const int lanes = lanes_for(4 * target.vector_bytes() / size_of(layout.dtype), layout.planes,
                              layout.slots[kStore]);
  CpuNodeKernel kernel =
      new_kernel(layout, layout.window_count() * layout.geometry.window_size() / 8, target);
  cut_into_units(kernel,
                 {target.worth_starting(16) * lanes, 1, target.worth_starting(kBlockColumns, 2)});
  GatherSchedule schedule = {lanes,
                             strays,
                             layout.planes % lanes != 0,
                             should_stream(layout, layout.slots[kStore], kPlanes, target),
                             {}};
  std::ranges::transform(layout.geometry.axes, schedule.has_few.begin(), [](const PoolAxis& axis) {
    return !axis.is_adaptive && axis.reach() < 2 * axis.stride;
  });
  kernel.key += fmt::format(" gather {} {} {} {}", lanes, static_cast<int>(strays),
                            schedule.overlaps, schedule.streams);
  kernel.emit = [=](const Frame& frame) { emit_gather({frame, layout}, schedule); };
  return kernel;
}

void emit_take(const PoolLoops& loops) {
  const Ir& ir = loops.ir;
  const Frame& frame = loops.frame;
  const IrInt plane_size = loops.input(0) * loops.input(1) * loops.input(2);
  loops.for_each_unit([&](const Unit& unit) {
    for_each_in("column", unit.columns, [&](IrInt column) {
      for_each_in("plane", unit.planes, [&](IrInt plane) {
        const auto here = [&](GradientSlot slot) {
          return frame.slot(slot).at({unit.group, plane, unit.depth, unit.rows.first, column});
        };
        IrValue index = ir.resize(here(kIndex).load(), 64, true);
        const IrInt is_inside = ir.compare(LLVMIntULT, index, plane_size);
        IrInt depth = select(is_inside, index, 0);
        const IrInt across = take_remainder(depth, loops.input(2));
        const IrInt row = take_remainder(depth, loops.input(1));
        IrValue value = frame.slot(kValues).at({unit.group, plane, depth, row, across}).load();
        here(kStore).store({},
                           std::array{ir.select(is_inside, value, ir.constant(loops.dtype, 0))});
      });
    });
  });
}

}  // namespace
}  // namespace pool

CpuNodePlan plan_max_pool_grad_on_cpu(const NodeStep& step, const CpuTarget& target) {
  using pool::Strays;
  constexpr int64_t kFewestChannels = 4;
  const pool::PoolLayout layout(step, pool::gradient_geometry(step.site), pool::kStore);
  const int64_t plane = layout.geometry.input_plane();
  const int64_t tile = std::min(plane, target.l2_bytes / 4 / size_of(layout.dtype));
  // What is stored in place cannot be stored again.
  const bool can_repair = !step.store().is_in_place();
  const bool is_trusted = pool::is_in_window(step.site);
  const bool gathers =
      layout.is_channels_last && layout.planes >= kFewestChannels && (can_repair || is_trusted);
  const bool counts = gathers ? !is_trusted : tile < plane && (can_repair || is_trusted);
  const Strays strays = counts ? Strays::counted : Strays::impossible;

  CpuNodePlan plan =
      gathers ? CpuNodePlan{"channels",
                            "the channels are adjacent, so each lane adds up the windows over its "
                            "element",
                            {},
                            {pool::gather_kernel(layout, strays, target)}}
              : CpuNodePlan{"scatter",
                            "each dout is added to a tile of sums that stays in the cache",
                            {{"tile", std::to_string(tile)}},
                            {pool::scatter_kernel(layout, tile, strays, target)}};
  plan.details.emplace_back("windows", layout.describe_windows());
  if (counts) plan.workspace_bytes = plan.kernels[0].units * static_cast<int64_t>(sizeof(int64_t));
  if (counts && !is_trusted) {
    CpuNodeKernel repair = pool::scatter_kernel(layout, tile, Strays::repaired, target);
    repair.units = 1;
    repair.params.emplace_back("counts", plan.kernels[0].units);
    repair.params.emplace_back("indices", element_count(step.site.shapes[pool::kIndex]));
    plan.kernels.push_back(std::move(repair));
  }
  return plan;
}

CpuNodePlan plan_max_pool_take_on_cpu(const NodeStep& step, const CpuTarget& target) {
  constexpr double kCyclesOfAnIndex = 20;
  const pool::PoolLayout layout(step, pool::forward_geometry(step.site), pool::kStore);
  CpuNodeKernel kernel = pool::new_kernel(layout, kCyclesOfAnIndex * layout.window_count(), target);
  pool::cut_into_units(kernel, {.planes = layout.is_channels_last ? layout.planes : 1,
                                .columns = layout.width().output});
  kernel.emit = [layout](const Frame& frame) { pool::emit_take({frame, layout}); };
  return {"elements", "each index is followed by itself", {}, {kernel}};
}

}  // namespace tiledag::detail
