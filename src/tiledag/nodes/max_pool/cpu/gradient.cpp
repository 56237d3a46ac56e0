// max_pool_grad and max_pool_take on the CPU.
//
// A unit that has only a part of dx looks at the windows over that part alone, so it would miss an
// index that lies outside its own window. Units therefore count the indices that they find. If any
// is missing, a second kernel does the work again, and looks at every window.

#include <algorithm>

#include <fmt/core.h>

#include <tiledag/dag/shapes/layout.h>
#include <tiledag/nodes/max_pool/cpu/windows.h>
#include <tiledag/nodes/max_pool/nodes.h>

namespace tiledag::detail {
namespace pool {
namespace {

enum GradientSlot : uint8_t { kValues, kIndex, kStore };

/// What a kernel does about indices that are missed.
enum class Strays : uint8_t { impossible, counted, repaired };

IrValue count_of_unit(const Frame& frame, IrInt unit) {
  return frame.workspace(unit * sizeof(int64_t));
}

void store_count(const Frame& frame, IrInt unit, Ir::Variable counts) {
  const Ir& ir = frame.ir;
  ir.store(sum_of_lanes(ir.resize(ir.get(counts), 64, false)), count_of_unit(frame, unit));
}

/// Adds 1 to the lanes where the mask holds.
void count_lanes(const Ir& ir, Ir::Variable counts, IrValue mask) {
  ir.set(counts, ir.sub(ir.get(counts), ir.convert(LLVMSExt, mask, counts.type)));
}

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

struct ScatterSchedule {
  int lanes;
  Strays strays;
  size_t outer_axis;  ///< the first that is not a unit
  bool is_dx_flat;
  bool streams;
};

/// Adds each dout to a tile of sums in scratch memory, one at a time. Meanwhile the tile before it
/// is stored and cleared, so that memory is never idle.
class ScatterEmitter {
 public:
  ScatterEmitter(const Frame& frame, const PoolLayout& layout, ScatterSchedule schedule)
      : loops_(frame, layout), schedule_(schedule) {}

  void emit() const {
    if (schedule_.strays != Strays::repaired) return run_units(frame_.units());
    const Ir::Variable found = ir_.variable(ir_.i64(0), "found");
    count_to("count", frame_.param("counts"), [&](IrInt unit) {
      ir_.add_to(found, ir_.load(found.type, count_of_unit(frame_, unit)));
    });
    ir_.when(frame_.param("indices") != ir_.get(found),
             [&] { run_units({0, frame_.param("all_tiles")}); });
  }

  /// Before the two tiles of sums lies a batch: its places, then its values. The loads of sums
  /// wait for the addresses of earlier stores, so those must be known early.
  static constexpr int64_t kBatch = 64;
  static constexpr int64_t kStagingBytes = kBatch * (sizeof(int32_t) + sizeof(double));

 private:
  static constexpr int64_t kBatchesAhead = 6;

  struct Tile {
    IrInt group;
    IrInt plane;
    Range places;
    IrValue sums;
  };

  IrValue zeros() const { return ir_.constant(loops_.dtype, 0, lanes_); }
  IrValue sum_at(IrValue sums, IrInt place) const { return ir_.offset(sums, place * size_); }
  IrValue staged_place(IrInt i) const { return frame_.scratch(i * sizeof(int32_t)); }
  IrValue staged_value(IrInt i) const { return sum_at(staged_place(kBatch), i); }
  IrValue first_sums() const { return frame_.scratch(kStagingBytes); }

  Tile tile_of(IrInt unit) const {
    IrInt group = unit;
    const Range places = frame_.take_block(group, "place");
    const IrInt plane = take_remainder(group, frame_.param("planes"));
    return {group, plane, places, sum_at(first_sums(), (unit & 1) * frame_.param("sums"))};
  }

  SlotCursor cursor(GradientSlot slot, const Tile& tile) const {
    const SlotCursor plane = frame_.slot(slot).at({tile.group, tile.plane});
    return plane.hoisted(kWithinPlane).streaming(schedule_.streams);
  }

  void run_units(Range units) const {
    count_to("clear", frame_.param("sums") / (lanes_ / 2),
             [&](IrInt i) { ir_.store(zeros(), sum_at(first_sums(), i * lanes_)); });
    count_to("unit", units.count + 1, [&](IrInt done) {
      const IrInt unit = units.first + done;
      Tile before = tile_of(max(unit - 1, units.first));
      before.places.count = select(done == 0, 0, before.places.count);
      const SlotCursor dx = cursor(kStore, before);
      const Ir::Variable stored = ir_.variable(ir_.i64(0), "stored");
      ir_.when(done < units.count, [&] { fill(unit, before, dx, stored); });

      const Range rest = {before.places.first + ir_.get(stored),
                          before.places.count - ir_.get(stored)};
      walk({dx}, "dx", rest, [&](const std::vector<SlotCursor>& at, Lanes lanes, IrInt place) {
        store_sums(at[0], lanes, sum_at(before.sums, place - before.places.first));
      });
    });
  }

  /// Leaves zeros in their place.
  void store_sums(const SlotCursor& dx, Lanes lanes, IrValue sums) const {
    IrValue values = ir_.load(ir_.type_of(loops_.dtype, lanes_), sums);
    dx.store(lanes, std::array{values});
    ir_.store(lanes.active == nullptr
                  ? zeros()
                  : ir_.select(ir_.first_lanes(lanes.active, lanes_), zeros(), values),
              sums);
  }

  void fill(IrInt unit, const Tile& before, const SlotCursor& dx, Ir::Variable stored) const {
    const Tile tile = tile_of(unit);
    const Ir::Variable counts = ir_.variable(ir_.constant(DType::i32, 0, lanes_), "counts");
    const IrInt spare = frame_.param("spare");
    const IrInt pace = frame_.param("pace");
    const SlotCursor first_dx = dx.moved(kWidth, before.places.first);
    const auto store_some = [&] {
      const IrInt next = ir_.add(ir_.get(stored), pace);
      const auto store_one = [&] {
        const IrInt place = ir_.get(stored);
        store_sums(first_dx.moved(kWidth, place), {kWidth, lanes_}, sum_at(before.sums, place));
        ir_.set(stored, place + lanes_);
        return place + lanes_ < next;
      };
      ir_.when(
          next <= before.places.count, [&] { ir_.repeat("store", store_one); }, {},
          Ir::Likelihood::usual);
    };
    const Ir::Variable staged = ir_.variable(ir_.i64(0), "staged");
    const auto add_batch = [&] {
      for_range("add", 0, IrInt(ir_.get(staged)) / lanes_, 1, [&](IrInt i) {
        add_vector(tile, i * lanes_);
        if (schedule_.is_dx_flat) store_some();
      });
      ir_.set(staged, ir_.i64(0));
    };
    walk({cursor(kValues, tile), cursor(kIndex, tile)}, "dout", windows_over(tile.places),
         [&](const std::vector<SlotCursor>& at, Lanes lanes, IrInt) {
           const IrInt first = ir_.get(staged);
           ir_.store(local_places(at[1].load(lanes), lanes, tile, spare, counts),
                     staged_place(first));
           ir_.store(at[0].load(lanes), staged_value(first));
           for (const SlotCursor& input : at)
             input.moved(kWidth, kBatchesAhead * kBatch).prefetch(kWidth, lanes_);
           ir_.set(staged, first + lanes_);
           ir_.when(first + lanes_ == kBatch, add_batch);
         });
    add_batch();
    if (schedule_.strays == Strays::counted) store_count(frame_, unit, counts);
  }

  /// Flat places of dout.
  Range windows_over(Range tile) const {
    if (schedule_.strays != Strays::counted) return {0, frame_.param("pooled_plane")};
    IrInt inputs = 1;
    IrInt outputs = 1;
    for (size_t axis = schedule_.outer_axis + 1; axis < 3; ++axis) {
      inputs = inputs * loops_.input(axis);
      outputs = outputs * loops_.output(axis);
    }
    const IrInt first = loops_.covering(schedule_.outer_axis, tile.first / inputs).first;
    const IrInt end = loops_.covering(schedule_.outer_axis, (tile.end() - 1) / inputs).end();
    return {first * outputs, (end - first) * outputs};
  }

  /// Covers flat places of a plane with vectors. Its rows and layers have the Params of `side`.
  void walk(const std::vector<SlotCursor>& planes, const std::string& side, Range places,
            const std::function<void(const std::vector<SlotCursor>&, Lanes, IrInt)>& body) const {
    const IrInt width = frame_.param(side + "_width");
    const IrInt height = frame_.param(side + "_height");
    const IrInt first_line = places.first / width;
    for_each_in("line", {first_line, ceil_div(places.end(), width) - first_line}, [&](IrInt line) {
      const IrInt origin = line * width;
      const IrInt first = max(places.first - origin, 0);
      const IrInt count = max(min(places.end() - origin, width) - first, 0);
      std::vector<SlotCursor> starts = planes;
      for (SlotCursor& start : starts)
        start = start.at({line / height, line % height, first}, kDepth);
      cover_with_tail("vector", count, lanes_, [&](IrInt done, IrValue left) {
        std::vector<SlotCursor> at = starts;
        for (SlotCursor& cursor : at) cursor = cursor.moved(kWidth, done);
        body(at, {kWidth, lanes_, left}, origin + first + done);
      });
    });
  }

  /// What is not for this tile goes to a spare sum, which is never stored.
  IrValue local_places(IrInt index, Lanes lanes, const Tile& tile, IrInt spare,
                       Ir::Variable counts) const {
    const int bits = Ir::element_bits(index);
    const IrInt local = index - tile.places.first.spread(bits, lanes_);
    IrInt is_here = ir_.compare(LLVMIntULT, local, tile.places.count.spread(bits, lanes_));
    if (lanes.active != nullptr) is_here = is_here & ir_.first_lanes(lanes.active, lanes_);
    count_lanes(ir_, counts, is_here);
    return ir_.resize(select(is_here, local, spare.spread(bits, lanes_)), 32, false);
  }

  void add_vector(const Tile& tile, IrInt first) const {
    constexpr int kAtOnce = 8;  // places that fit in registers
    IrType scalar = ir_.type_of(loops_.dtype);
    for (int begin = 0; begin < lanes_; begin += kAtOnce) {
      std::vector<IrValue> sums;
      for (int lane = begin; lane < std::min(begin + kAtOnce, lanes_); ++lane) {
        IrValue place =
            ir_.load(ir_.integer_type(32), ir_.offset(staged_place(first), lane * sizeof(int32_t)));
        sums.push_back(sum_at(tile.sums, ir_.resize(place, 64, false)));
      }
      for (int i = 0; i < std::ssize(sums); ++i) {
        IrValue share = ir_.load(scalar, ir_.offset(staged_value(first), (begin + i) * size_));
        ir_.store(ir_.add(ir_.load(scalar, sums[i]), share), sums[i]);
      }
    }
  }

  const PoolLoops loops_;
  const ScatterSchedule schedule_;
  const Frame& frame_ = loops_.frame;
  const Ir& ir_ = frame_.ir;
  const int lanes_ = schedule_.lanes;
  const int64_t size_ = size_of(loops_.dtype);
};

CpuNodeKernel scatter_kernel(const PoolLayout& layout, int64_t tile, Strays strays,
                             const CpuTarget& target) {
  const Geometry& geometry = layout.geometry;
  const int size = size_of(layout.dtype);
  const int lanes = target.vector_bytes() / size;
  CpuNodeKernel kernel = new_kernel(layout, 3 * layout.window_count(), target);
  std::vector<Slot>& slots = kernel.slots;
  const auto values = with_flat_planes(slots[kValues]);
  if (const auto index = with_flat_planes(slots[kIndex]); values && index) {
    slots[kValues] = *values;
    slots[kIndex] = *index;
  }
  slots[kStore] = with_flat_planes(slots[kStore]).value_or(slots[kStore]);

  // A row's last vector may read past the tile, and the spare sum lies past that.
  const int64_t spare = round_up(tile, lanes) + lanes;
  kernel.units = layout.groups * layout.planes;
  kernel.cut("place", geometry.input_plane(), tile, ceil_div(geometry.input_plane(), tile));
  kernel.scratch_bytes = ScatterEmitter::kStagingBytes + 2 * (spare + lanes) * size;
  // The places of dx that are stored for each vector of dout.
  const int64_t pace = ceil_div(geometry.input_plane(), geometry.output_plane()) * lanes;
  kernel.params.insert(kernel.params.end(), {{"planes", layout.planes},
                                             {"pooled_plane", geometry.output_plane()},
                                             {"all_tiles", kernel.units},
                                             {"spare", spare},
                                             {"sums", spare + lanes},
                                             {"pace", pace},
                                             {"dout_height", slots[kValues].shape[kHeight]},
                                             {"dout_width", slots[kValues].shape[kWidth]},
                                             {"dx_height", slots[kStore].shape[kHeight]},
                                             {"dx_width", slots[kStore].shape[kWidth]}});
  const size_t outer_axis =
      std::ranges::find_if_not(geometry.axes.begin(), geometry.axes.end() - 1, &PoolAxis::is_unit) -
      geometry.axes.begin();
  const bool is_flat = slots[kStore].shape[kWidth] == geometry.input_plane();
  const ScatterSchedule schedule = {
      lanes, strays, outer_axis, is_flat && strays != Strays::repaired,
      is_flat && should_stream(layout, slots[kStore], kWidth, target)};
  kernel.key +=
      fmt::format(" scatter {} {} {}", static_cast<int>(strays), is_flat, schedule.streams);
  kernel.emit = [=](const Frame& frame) { ScatterEmitter(frame, layout, schedule).emit(); };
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
