// max_pool on the CPU: the choice of a schedule, and the two that read x where it lies.

#include <algorithm>

#include <fmt/core.h>

#include <tiledag/nodes/max_pool/cpu/windows.h>
#include <tiledag/nodes/max_pool/nodes.h>

namespace tiledag::detail {
namespace pool {
namespace {

/// `visit` is given x at each place of a window, and that place.
void walk_window(const PoolLoops& loops, const SlotCursor& x, const IrWindow& window, bool unrolled,
                 const std::function<void(const SlotCursor&, IrValue)>& visit) {
  loops.for_each_tap(0, window[0], unrolled, [&](IrInt depth) {
    loops.for_each_tap(1, window[1], unrolled, [&](IrInt row) {
      const SlotCursor line = x.at({depth, row}, kDepth);
      loops.for_each_tap(2, window[2], unrolled, [&](IrInt column) {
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
  loops.for_each_unit([&](const Unit& unit) {
    const SlotCursor x = loops.frame.slot(0).at({unit.group, unit.planes.first});
    const SlotCursor layer = loops.frame.slot(1).at({unit.group, unit.planes.first, unit.depth});
    IrWindow window = {loops.window(0, unit.depth)};
    for_each_in("row", unit.rows, [&](IrInt row) {
      window[1] = loops.window(1, row);
      const SlotCursor line = layer.moved(kHeight, row);
      for_each_in("column", unit.columns, [&](IrInt column) {
        window[2] = loops.window(2, column);
        body(unit, x, line.moved(kWidth, column), window);
      });
    });
  });
}

struct ChannelsSchedule {
  int lanes;
  bool is_unrolled;
  bool streams;
  /// The rows and columns of x that a window is the first to read; 0 for no prefetching.
  int64_t new_rows;
  int64_t new_columns;
};

/// Each lane has the same window of another plane.
void emit_channels(const PoolLoops& loops, ChannelsSchedule schedule) {
  const Ir& ir = loops.ir;
  const Lanes lanes = {kPlanes, schedule.lanes};
  for_each_window(loops, [&](const Unit& unit, const SlotCursor& first, const SlotCursor& store,
                             const IrWindow& window) {
    // What does not depend on the plane is computed before the loop over them.
    IrValue start = loops.places(first_place(loops, window), lanes.count);
    std::vector<std::pair<SlotCursor, IrValue>> taps;
    if (schedule.is_unrolled) {
      walk_window(loops, first, window, true, [&](const SlotCursor& at, IrValue place) {
        taps.emplace_back(at, loops.places(place, lanes.count));
      });
    }
    cover_overlapping("plane", unit.planes.count, lanes.count, [&](IrValue plane, IrValue) {
      const RunningMax best(loops, start);
      const auto by_full_rule = [&] {
        redo_window(loops, first.moved(kPlanes, plane).hoisted(kWithinPlane, lanes), window, lanes,
                    best);
      };
      std::vector<IrValue> values;
      for (const auto& [at, places] : taps) {
        values.push_back(at.moved(kPlanes, plane).load(lanes));
        values.size() == 1 ? best.reset(values[0], places)
                           : best.offer_number(values.back(), places);
      }
      for (int64_t row = 1; row <= schedule.new_rows; ++row) {
        for (int64_t column = 0; column < schedule.new_columns; ++column) {
          taps[taps.size() - 1 - column]
              .first.moved(kHeight, row)
              .moved(kPlanes, plane)
              .prefetch(kPlanes, lanes.count);
        }
      }
      if (schedule.is_unrolled) {
        const NanWatch watch(loops, lanes.count);
        watch.see(values);
        ir.when(watch.has_seen(), by_full_rule, {}, Ir::Likelihood::rare);
      } else {
        by_full_rule();
      }
      loops.store_maxima(store.streaming(schedule.streams).moved(kPlanes, plane), lanes,
                         best.values(), best.places());
    });
  });
}

/// Of two pairs of a value and its place, the greater or else the earlier. Neither is NaN.
Vectors better_of_two(const Vectors& a, const Vectors& b) {
  const Ir& ir = Ir::current();
  const IrInt is_earlier_tie = IrInt(ir.compare(LLVMRealOEQ, b[0], a[0])) & (IrInt(b[1]) < a[1]);
  const IrInt wins = IrInt(ir.compare(LLVMRealOGT, b[0], a[0])) | is_earlier_tie;
  return {ir.select(wins, b[0], a[0]), ir.select(wins, b[1], a[1])};
}

/// The lanes share one window, whose rows are all at least as long as they are.
void emit_windows(const PoolLoops& loops, int lane_count) {
  const Ir& ir = loops.ir;
  for_each_window(loops, [&](const Unit& unit, const SlotCursor& first, const SlotCursor& store,
                             const IrWindow& window) {
    count_to("plane", unit.planes.count, [&](IrValue plane) {
      const SlotCursor x = first.moved(kPlanes, plane).hoisted(kWithinPlane);
      // Each lane keeps the place of its vector's first lane.
      const RunningMax lanes(loops, loops.places(first_place(loops, window), lane_count));
      const NanWatch watch(loops, lane_count);
      const IrWindow row_starts = {window[0], window[1], {window[2].first, 1}};
      walk_window(loops, x, row_starts, false, [&](const SlotCursor& line, IrInt place) {
        cover_overlapping("vector", window[2].count, lane_count, [&](IrValue column, IrValue) {
          IrValue values = line.moved(kWidth, column).load({kWidth, lane_count});
          lanes.offer_number(values, loops.places(place + column, lane_count));
          watch.see({values});
        });
      });
      IrValue places = ir.add(lanes.places(), ir.lane_numbers(loops.place_bits, lane_count));
      const Vectors winner = fold_lanes({lanes.values(), places}, better_of_two);
      const RunningMax best(loops, winner[1]);
      best.reset(winner[0], winner[1]);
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

CpuNodePlan plan_direct_reads(const PoolLayout& layout, const CpuTarget& target) {
  constexpr int kFewestLanes = 4;
  constexpr int kUnitTaps = 4096;
  const Geometry& geometry = layout.geometry;
  const int register_lanes = target.vector_bytes() / size_of(layout.dtype);
  const double taps = geometry.window_size() * static_cast<double>(geometry.output_plane());
  const double all_taps = taps * static_cast<double>(layout.groups * layout.planes);
  const int64_t run = shortest_run(layout.width());
  const int64_t columns = target.worth_starting(kUnitTaps, 2);

  if (!layout.is_channels_last && run >= kFewestLanes) {
    // In a long row, several registers hide the latency of each other's maxima.
    const int lanes = static_cast<int>(std::bit_floor<uint64_t>(
        std::min<int64_t>(run, register_lanes * (run >= 16 * register_lanes ? 4 : 1))));
    CpuNodeKernel kernel = new_kernel(layout, 2 * all_taps / lanes, target);
    const auto planes = static_cast<int64_t>(geometry.output_plane() == 1 ? kUnitTaps / taps : 1);
    cut_into_units(kernel, {.planes = target.worth_starting(planes), .columns = columns});
    kernel.key += fmt::format(" windows {}", lanes);
    kernel.emit = [layout, lanes](const Frame& frame) { emit_windows({frame, layout}, lanes); };
    return {"windows",
            fmt::format("a vector runs along a window, whose rows have {} or more elements", run),
            {{"lanes", std::to_string(lanes)}},
            {kernel}};
  }

  const bool unrolled = is_unrolled(geometry);
  // Adjacent channels are taken a cache line at a time, and more of them hide the latency of a
  // loop.
  const int adjacent_lanes =
      unrolled ? kCacheLineBytes / size_of(layout.dtype) : 4 * register_lanes;
  const int lanes = lanes_for(layout.is_channels_last ? adjacent_lanes : register_lanes,
                              layout.planes, layout.slots.back());
  CpuNodeKernel kernel =
      new_kernel(layout, 2 * all_taps / (layout.is_channels_last ? lanes : 1), target);
  const bool takes_many = layout.is_channels_last && unrolled;
  cut_into_units(kernel, {.planes = takes_many ? target.worth_starting(64) * lanes : lanes,
                          .columns = columns});
  const ChannelsSchedule schedule = {
      lanes, unrolled, takes_many && should_stream(layout, layout.slots[1], kPlanes, target),
      takes_many ? std::min(geometry.axes[1].stride, geometry.axes[1].size) : 0,
      std::min(layout.width().stride, layout.width().size)};
  kernel.key += fmt::format(" channels {} {} {}", lanes, schedule.streams, schedule.new_rows);
  kernel.emit = [layout, schedule](const Frame& frame) {
    emit_channels({frame, layout}, schedule);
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

CpuNodePlan plan_max_pool_on_cpu(const NodeStep& step, const CpuTarget& target) {
  const pool::PoolLayout layout(step, pool::forward_geometry(step.site), 0);
  std::optional<CpuNodePlan> plan = pool::plan_rows(layout, target);
  if (!plan) plan = pool::plan_direct_reads(layout, target);
  plan->details.emplace_back("windows", layout.describe_windows());
  return *std::move(plan);
}

}  // namespace tiledag::detail
