// max_pool on the CPU: the choice of a schedule, and the two that read x where it lies.

#include <algorithm>

#include <fmt/core.h>

#include <tiledag/ops/max_pool/cpu_loops.h>
#include <tiledag/ops/max_pool/nodes.h>

namespace tiledag::detail {
namespace pool {
namespace {

/// `visit` is given x at each place of a window, and that place.
void walk_window(const PoolLoops& loops, const SlotCursor& x, const IrWindow& window, bool unrolled,
                 const std::function<void(const SlotCursor&, IrValue)>& visit) {
  loops.for_each_tap(0, window[0], unrolled, [&](IrValue depth) {
    loops.for_each_tap(1, window[1], unrolled, [&](IrValue row) {
      const SlotCursor line = x.moved(kDepth, depth).moved(kHeight, row);
      loops.for_each_tap(2, window[2], unrolled, [&](IrValue column) {
        visit(line.moved(kWidth, column), loops.flat({depth, row, column}));
      });
    });
  });
}

IrValue first_place(const PoolLoops& loops, const IrWindow& window) {
  return loops.flat({window[0].first, window[1].first, window[2].first});
}

/// The rule in full, for a window that has a NaN.
void redo_window(const PoolLoops& loops, const SlotCursor& x, const IrWindow& window, Lanes lanes,
                 const RunningMax& best) {
  best.reset(minus_infinity(loops, lanes.count),
             loops.places(first_place(loops, window), lanes.count));
  walk_window(loops, x, window, false, [&](const SlotCursor& at, IrValue place) {
    best.offer(at.load(lanes), loops.places(place, lanes.count));
  });
}

/// `body` is given x at the unit's first plane, the store slot at a window of it, and the window.
void for_each_window(const PoolLoops& loops,
                     const std::function<void(const Unit&, const SlotCursor&, const SlotCursor&,
                                              const IrWindow&)>& body) {
  loops.frame.for_each_unit([&](IrValue number) {
    const Unit unit = loops.unit(number);
    const auto at_unit = [&](size_t slot) {
      return loops.frame.slot(slot).moved(kGroups, unit.group).moved(kPlanes, unit.planes.first);
    };
    const SlotCursor x = at_unit(0);
    const SlotCursor slice = at_unit(1).moved(kDepth, unit.depth);
    IrWindow window = {loops.window(0, unit.depth)};
    loops.for_each("row", unit.rows, [&](IrValue row) {
      window[1] = loops.window(1, row);
      const SlotCursor line = slice.moved(kHeight, row);
      loops.for_each("column", unit.columns, [&](IrValue column) {
        window[2] = loops.window(2, column);
        body(unit, x, line.moved(kWidth, column), window);
      });
    });
  });
}

constexpr AxisMask kWithinPlane = 1 << kDepth | 1 << kHeight | 1 << kWidth;

/// Each lane has the same window of another plane.
void emit_channels(const PoolLoops& loops, int lane_count, bool unrolled) {
  const Ir& ir = loops.ir;
  const Lanes lanes = {kPlanes, lane_count};
  for_each_window(loops, [&](const Unit& unit, const SlotCursor& first, const SlotCursor& store,
                             const IrWindow& window) {
    // What does not depend on the plane is computed before the loop over them.
    std::vector<std::pair<Place, IrValue>> taps;
    if (unrolled) {
      loops.for_each_tap(0, window[0], true, [&](IrValue depth) {
        loops.for_each_tap(1, window[1], true, [&](IrValue row) {
          loops.for_each_tap(2, window[2], true, [&](IrValue column) {
            taps.push_back(
                {{depth, row, column}, loops.places(loops.flat({depth, row, column}), lane_count)});
          });
        });
      });
    }
    IrValue start = loops.places(first_place(loops, window), lane_count);
    ir.step_over("plane", unit.planes.count, lane_count, [&](IrValue plane, IrValue) {
      const SlotCursor x = first.moved(kPlanes, plane).hoisted(kWithinPlane, lanes);
      const RunningMax best(loops, start);
      const NanWatch watch(loops, lane_count);
      std::vector<IrValue> values;
      for (const auto& [place, places] : taps) {
        values.push_back(
            x.moved(kDepth, place[0]).moved(kHeight, place[1]).moved(kWidth, place[2]).load(lanes));
        values.size() == 1 ? best.reset(values[0], places)
                           : best.offer_number(values.back(), places);
        if (values.size() % 2 == 0 || values.size() == taps.size())
          watch.see({values[values.size() - 2 + values.size() % 2], values.back()});
      }
      if (unrolled) {
        ir.when(
            watch.has_seen(), [&] { redo_window(loops, x, window, lanes, best); }, {},
            Ir::Likelihood::rare);
      } else {
        redo_window(loops, x, window, lanes, best);
      }
      loops.store_maxima(store.moved(kPlanes, plane), lanes, best.values(), best.places());
    });
  });
}

/// The first place of the greatest of the lanes' values, none of which is NaN, and that value.
std::pair<IrValue, IrValue> best_of_lanes(const Ir& ir, IrValue values, IrValue places) {
  for (int half = Ir::lanes_of(values) / 2; half > 0; half /= 2) {
    const IrValue value[] = {ir.slice(values, 0, half), ir.slice(values, half, half)};
    const IrValue place[] = {ir.slice(places, 0, half), ir.slice(places, half, half)};
    IrValue is_earlier_tie = ir.binary(LLVMAnd, compare_floats(ir, LLVMRealOEQ, value[1], value[0]),
                                       ir.compare(LLVMIntSLT, place[1], place[0]));
    IrValue wins =
        ir.binary(LLVMOr, compare_floats(ir, LLVMRealOGT, value[1], value[0]), is_earlier_tie);
    values = ir.select(wins, value[1], value[0]);
    places = ir.select(wins, place[1], place[0]);
  }
  return {values, places};
}

/// The lanes share one window, whose rows are all at least as long as they are.
void emit_windows(const PoolLoops& loops, int lane_count) {
  const Ir& ir = loops.ir;
  for_each_window(loops, [&](const Unit& unit, const SlotCursor& first, const SlotCursor& store,
                             const IrWindow& window) {
    ir.count_to("plane", unit.planes.count, [&](IrValue plane) {
      const SlotCursor x = first.moved(kPlanes, plane).hoisted(kWithinPlane);
      // Each lane keeps the place of its vector's first lane.
      const RunningMax lanes(loops, loops.places(first_place(loops, window), lane_count));
      const NanWatch watch(loops, lane_count);
      const IrWindow row_starts = {window[0], window[1], {window[2].first, ir.i64(1)}};
      walk_window(loops, x, row_starts, false, [&](const SlotCursor& line, IrValue place) {
        ir.step_over("step", window[2].count, lane_count, [&](IrValue column, IrValue) {
          IrValue values = line.moved(kWidth, column).load({kWidth, lane_count});
          lanes.offer_number(values, loops.places(ir.add(place, column), lane_count));
          watch.see({values});
        });
      });
      const auto [value, place] =
          best_of_lanes(ir, lanes.values(),
                        ir.add(lanes.places(), ir.lane_numbers(loops.place_bits, lane_count)));
      const RunningMax best(loops, place);
      best.reset(value, place);
      ir.when(
          watch.has_seen(), [&] { redo_window(loops, x, window, {}, best); }, {},
          Ir::Likelihood::rare);
      loops.store_maxima(store.moved(kPlanes, plane), {}, best.values(), best.places());
    });
  });
}

/// No window has fewer places along the axis, if they are adjacent; else 0.
int64_t shortest_run(const PoolAxis& axis) {
  if (axis.is_adaptive) return axis.input / axis.output;
  return axis.dilation > 1 ? 0 : std::min(axis.window(0).count, axis.window(axis.output - 1).count);
}

CpuNodePlan plan_in_place_reads(const PoolLayout& layout, const CpuTarget& target,
                                const Overrides& overrides) {
  constexpr int kFewestLanes = 4;
  constexpr int kUnitTaps = 4096;
  const Geometry& geometry = layout.geometry;
  const int register_lanes = target.vector_bytes() / size_of(layout.dtype);
  const double taps = geometry.window_size() * static_cast<double>(geometry.output_plane());
  const double all_taps = taps * static_cast<double>(layout.groups * layout.planes);
  const int64_t run = shortest_run(layout.width());
  const int64_t columns = overrides.as_if_huge ? 2 : kUnitTaps;

  if (!layout.is_channels_last && run >= kFewestLanes) {
    // In a long row, several registers hide the latency of each other's maxima.
    const int lanes = static_cast<int>(std::bit_floor<uint64_t>(
        std::min<int64_t>(run, register_lanes * (run >= 16 * register_lanes ? 4 : 1))));
    CpuNodeKernel kernel = new_kernel(layout, 2 * all_taps / lanes, overrides);
    const auto planes = static_cast<int64_t>(geometry.output_plane() == 1 ? kUnitTaps / taps : 1);
    cut_into_units(kernel, {.planes = overrides.as_if_huge ? 1 : std::max<int64_t>(planes, 1),
                            .columns = columns});
    kernel.key += fmt::format(" windows {}", lanes);
    kernel.emit = [layout, lanes](const NodeFrame& frame) { emit_windows({frame, layout}, lanes); };
    return {"windows",
            fmt::format("a vector runs along a window, whose rows have {} or more elements", run),
            {{"lanes", std::to_string(lanes)}},
            {kernel}};
  }

  const bool unrolled = is_unrolled(geometry);
  const bool is_wide = layout.is_channels_last && !unrolled;
  const int lanes =
      lanes_for(register_lanes * (is_wide ? 4 : 1), layout.planes, layout.slots.back());
  CpuNodeKernel kernel =
      new_kernel(layout, 2 * all_taps / (layout.is_channels_last ? lanes : 1), overrides);
  const bool takes_many = layout.is_channels_last && !overrides.as_if_huge && unrolled;
  cut_into_units(kernel, {.planes = takes_many ? 64 * lanes : lanes, .columns = columns});
  kernel.key += fmt::format(" channels {}", lanes);
  kernel.emit = [layout, lanes, unrolled](const NodeFrame& frame) {
    emit_channels({frame, layout}, lanes, unrolled);
  };
  return {"channels",
          layout.is_channels_last
              ? "the channels are adjacent, so each lane takes one"
              : "rows and windows are too short or uneven for a vector, so each lane takes a plane",
          {{"lanes", std::to_string(lanes)}},
          {kernel}};
}

}  // namespace
}  // namespace pool

CpuNodePlan plan_max_pool_on_cpu(const NodeStep& step, const CpuTarget& target,
                                 const Overrides& overrides) {
  const pool::PoolLayout layout(step, pool::forward_geometry(step.site), 0);
  std::optional<CpuNodePlan> plan = pool::plan_rows(layout, target, overrides);
  if (!plan) plan = pool::plan_in_place_reads(layout, target, overrides);
  plan->details.emplace_back("windows", layout.describe_windows());
  return *std::move(plan);
}

}  // namespace tiledag::detail
