// max_pool_grad and max_pool_take on the CPU.
//
// A unit that has only a part of dx looks at the windows over that part alone, so it would miss an
// index that lies outside its own window. Units therefore count the indices that they find. If any
// is missing, a second kernel does the work again, and looks at every window.

#include <algorithm>

#include <fmt/core.h>

#include <tiledag/dag/layout.h>
#include <tiledag/ops/max_pool/cpu_loops.h>
#include <tiledag/ops/max_pool/nodes.h>

namespace tiledag::detail {
namespace pool {
namespace {

enum GradientSlot : uint8_t { kValues, kIndex, kStore };

/// What a kernel does about indices that are missed.
enum class Strays : uint8_t { impossible, counted, repaired };

IrValue count_of_unit(const PoolLoops& loops, IrValue unit) {
  return loops.ir.offset(loops.frame.workspace(), loops.ir.mul(unit, sizeof(int64_t)));
}

void store_count(const PoolLoops& loops, IrValue unit, IrValue counts) {
  const Ir& ir = loops.ir;
  IrValue wide = ir.resize(counts, 64, false);
  ir.store(Ir::lanes_of(wide) == 1 ? wide : ir.intrinsic("llvm.vector.reduce.add", {wide}),
           count_of_unit(loops, unit));
}

/// Adds 1 to the lanes where the mask holds.
void count_lanes(const Ir& ir, Ir::Variable counts, IrValue mask) {
  ir.set(counts, ir.sub(ir.get(counts), ir.convert(LLVMSExt, mask, counts.type)));
}

SlotCursor at_plane(const PoolLoops& loops, GradientSlot slot, IrValue group, IrValue plane) {
  return loops.frame.slot(slot).moved(kGroups, group).moved(kPlanes, plane);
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
  const Ir& ir = loops.ir;
  const auto visit = [&](IrValue window) {
    const auto along = static_cast<int>(kDepth + axis);
    for_each_window_over(loops, schedule, axis + 1, counts,
                         {first[0].moved(along, window), first[1].moved(along, window)}, body);
  };
  if (!schedule.has_few[axis] || counts[axis] == ir.i64(1))
    return loops.for_each("window", {ir.i64(0), counts[axis]}, visit);
  ir.when(
      ir.compare(LLVMIntSGT, counts[axis], ir.i64(0)),
      [&] {
        visit(ir.i64(0));
        ir.when(ir.compare(LLVMIntSGT, counts[axis], ir.i64(1)), [&] { visit(ir.i64(1)); });
      },
      {}, Ir::Likelihood::usual);
}

/// Each lane has the same element of another plane, and adds up the windows over it.
void emit_gather(const PoolLoops& loops, GatherSchedule schedule) {
  const Ir& ir = loops.ir;
  const Lanes lanes = {kPlanes, schedule.lanes};
  IrValue zeros = ir.constant(loops.dtype, 0, lanes.count);
  loops.frame.for_each_unit([&](IrValue number) {
    const Unit unit = loops.unit(number);
    const Ir::Variable counts = ir.variable(ir.constant(DType::i32, 0, lanes.count), "counts");
    const Range slices = loops.covering(0, unit.depth);
    const Range rows = loops.covering(1, unit.rows.first);
    const auto line_of = [&](GradientSlot slot, IrValue depth, IrValue row) {
      return at_plane(loops, slot, unit.group, unit.planes.first)
          .moved(kDepth, depth)
          .moved(kHeight, row);
    };
    const SlotCursor lines[] = {line_of(kValues, slices.first, rows.first),
                                line_of(kIndex, slices.first, rows.first),
                                line_of(kStore, unit.depth, unit.rows.first)};
    loops.for_each("column", unit.columns, [&](IrValue column) {
      const Range columns = loops.covering(2, column);
      const Place windows = {slices.count, rows.count, columns.count};
      IrValue place = loops.flat({unit.depth, unit.rows.first, column});
      IrValue wide_places = ir.splat(place, lanes.count);
      IrValue narrow_places = ir.splat(ir.resize(place, 32, true), lanes.count);
      const SlotCursor dout = lines[kValues].moved(kWidth, columns.first);
      const SlotCursor indices = lines[kIndex].moved(kWidth, columns.first);
      const SlotCursor dx = lines[kStore].moved(kWidth, column);
      ir.step_over("plane", unit.planes.count, lanes.count, [&](IrValue plane, IrValue due) {
        const WindowCursors firsts = {dout.moved(kPlanes, plane), indices.moved(kPlanes, plane)};
        IrValue is_new = ir.compare(LLVMIntSGE, ir.lane_numbers(32, lanes.count),
                                    ir.splat(ir.resize(ir.sub(due, plane), 32, true), lanes.count));
        const Ir::Variable sum = ir.variable(zeros, "sum");
        for_each_window_over(loops, schedule, 0, windows, firsts, [&](const WindowCursors& at) {
          IrValue index = at[kIndex].load(lanes);
          IrValue is_here = ir.compare(LLVMIntEQ, index,
                                       Ir::element_bits(index) == 32 ? narrow_places : wide_places);
          ir.set(sum, ir.binary(LLVMFAdd, ir.get(sum),
                                ir.select(is_here, at[kValues].load(lanes), zeros)));
          count_lanes(ir, counts,
                      schedule.overlaps ? ir.binary(LLVMAnd, is_here, is_new) : is_here);
        });
        (schedule.streams ? dx.streaming() : dx)
            .moved(kPlanes, plane)
            .store(lanes, std::array{ir.get(sum)});
      });
    });
    if (schedule.strays == Strays::counted) store_count(loops, number, ir.get(counts));
  });
  if (schedule.streams) loops.frame.end_streaming();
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
  ScatterEmitter(const NodeFrame& frame, const PoolLayout& layout, ScatterSchedule schedule)
      : loops_(frame, layout),
        frame_(frame),
        ir_(frame.ir),
        schedule_(schedule),
        lanes_(schedule.lanes),
        size_(size_of(layout.dtype)) {}

  void emit() const {
    if (schedule_.strays != Strays::repaired)
      return run_units(ir_.parameter(Ir::begin), ir_.parameter(Ir::end));
    const Ir::Variable found = ir_.variable(ir_.i64(0), "found");
    ir_.count_to("count", frame_.number("counts"), [&](IrValue unit) {
      ir_.set(found, ir_.add(ir_.get(found), ir_.load(found.type, count_of_unit(loops_, unit))));
    });
    ir_.when(ir_.compare(LLVMIntNE, ir_.get(found), frame_.number("indices")),
             [&] { run_units(ir_.i64(0), frame_.number("all_tiles")); });
  }

  /// Before the two tiles of sums lies a batch: its places, then its values. The loads of sums
  /// wait for the addresses of earlier stores, so those must be known early.
  static constexpr int64_t kBatch = 64;
  static constexpr int64_t kStagingBytes = kBatch * (sizeof(int32_t) + sizeof(double));

 private:
  static constexpr int64_t kBatchesAhead = 6;

  struct Tile {
    IrValue group;
    IrValue plane;
    Range places;
    IrValue sums;
  };

  IrValue zeros() const { return ir_.constant(loops_.dtype, 0, lanes_); }
  IrValue sum_at(IrValue sums, IrValue place) const {
    return ir_.offset(sums, ir_.mul(place, size_));
  }
  IrValue first_sums() const { return ir_.offset(ir_.parameter(Ir::scratch), kStagingBytes); }

  Tile tile_of(IrValue unit) const {
    IrValue tiles = frame_.number("tiles");
    IrValue planes = frame_.number("planes");
    IrValue plane = loops_.quotient(unit, tiles);
    IrValue first = ir_.mul(loops_.remainder(unit, tiles), frame_.number("tile"));
    return {loops_.quotient(plane, planes),
            loops_.remainder(plane, planes),
            {first, ir_.min(frame_.number("tile"), ir_.sub(frame_.number("plane"), first))},
            sum_at(first_sums(),
                   ir_.mul(ir_.binary(LLVMAnd, unit, ir_.i64(1)), frame_.number("sums")))};
  }

  SlotCursor cursor(GradientSlot slot, const Tile& tile) const {
    const SlotCursor plane = at_plane(loops_, slot, tile.group, tile.plane)
                                 .hoisted(1 << kDepth | 1 << kHeight | 1 << kWidth);
    return schedule_.streams ? plane.streaming() : plane;
  }

  void run_units(IrValue begin, IrValue end) const {
    ir_.count_to("clear", loops_.quotient(frame_.number("sums"), ir_.i64(lanes_ / 2)),
                 [&](IrValue i) { ir_.store(zeros(), sum_at(first_sums(), ir_.mul(i, lanes_))); });
    ir_.count_to("unit", ir_.add(ir_.sub(end, begin), ir_.i64(1)), [&](IrValue done) {
      IrValue unit = ir_.add(begin, done);
      Tile before = tile_of(ir_.max(ir_.sub(unit, ir_.i64(1)), begin));
      before.places.count =
          ir_.select(ir_.compare(LLVMIntEQ, unit, begin), ir_.i64(0), before.places.count);
      const SlotCursor dx = cursor(kStore, before);
      const Ir::Variable stored = ir_.variable(ir_.i64(0), "stored");
      ir_.when(ir_.compare(LLVMIntSLT, unit, end), [&] { fill(unit, before, dx, stored); });

      const Range rest = {ir_.add(before.places.first, ir_.get(stored)),
                          ir_.sub(before.places.count, ir_.get(stored))};
      walk({dx}, "dx", rest, [&](const std::vector<SlotCursor>& at, Lanes lanes, IrValue place) {
        store_sums(at[0], lanes, sum_at(before.sums, ir_.sub(place, before.places.first)));
      });
    });
    if (schedule_.streams) frame_.end_streaming();
  }

  /// Leaves zeros in their place.
  void store_sums(const SlotCursor& dx, Lanes lanes, IrValue sums) const {
    IrValue values = ir_.load(ir_.type_of(loops_.dtype, lanes_), sums);
    dx.store(lanes, std::array{values});
    ir_.store(lanes.active == nullptr ? zeros() : ir_.select(is_active(lanes), zeros(), values),
              sums);
  }

  IrValue is_active(Lanes lanes) const {
    return ir_.compare(LLVMIntSLT, ir_.lane_numbers(32, lanes_),
                       ir_.splat(ir_.resize(lanes.active, 32, true), lanes_));
  }

  void fill(IrValue unit, const Tile& before, const SlotCursor& dx, Ir::Variable stored) const {
    const Tile tile = tile_of(unit);
    const Ir::Variable counts = ir_.variable(ir_.constant(DType::i32, 0, lanes_), "counts");
    IrValue spare = frame_.number("spare");
    IrValue pace = frame_.number("pace");
    const SlotCursor first_dx = dx.moved(kWidth, before.places.first);
    const auto store_some = [&] {
      IrValue next = ir_.add(ir_.get(stored), pace);
      const auto store_vector = [&] {
        IrValue place = ir_.get(stored);
        store_sums(first_dx.moved(kWidth, place), {kWidth, lanes_}, sum_at(before.sums, place));
        ir_.set(stored, ir_.add(place, ir_.i64(lanes_)));
        return ir_.compare(LLVMIntSLT, ir_.get(stored), next);
      };
      ir_.when(
          ir_.compare(LLVMIntSLE, next, before.places.count),
          [&] { ir_.repeat("store", store_vector); }, {}, Ir::Likelihood::usual);
    };
    const Ir::Variable staged = ir_.variable(ir_.i64(0), "staged");
    const auto add_batch = [&] {
      loops_.for_each("add", {ir_.i64(0), loops_.quotient(ir_.get(staged), ir_.i64(lanes_))},
                      [&](IrValue i) {
                        add_vector(tile, ir_.mul(i, lanes_));
                        if (schedule_.is_dx_flat) store_some();
                      });
      ir_.set(staged, ir_.i64(0));
    };
    walk({cursor(kValues, tile), cursor(kIndex, tile)}, "dout", windows_over(tile.places),
         [&](const std::vector<SlotCursor>& at, Lanes lanes, IrValue) {
           IrValue first = ir_.get(staged);
           ir_.store(local_places(at[1].load(lanes), lanes, tile, spare, counts),
                     staged_place(first));
           ir_.store(at[0].load(lanes), staged_value(first));
           for (const SlotCursor& input : at)
             input.moved(kWidth, kBatchesAhead * kBatch).prefetch(kWidth, lanes_);
           ir_.set(staged, ir_.add(first, ir_.i64(lanes_)));
           ir_.when(ir_.compare(LLVMIntEQ, ir_.get(staged), ir_.i64(kBatch)), add_batch);
         });
    add_batch();
    if (schedule_.strays == Strays::counted) store_count(loops_, unit, ir_.get(counts));
  }

  /// Flat places of dout.
  Range windows_over(Range tile) const {
    if (schedule_.strays != Strays::counted) return {ir_.i64(0), frame_.number("pooled_plane")};
    IrValue inputs = ir_.i64(1);
    IrValue outputs = ir_.i64(1);
    for (size_t axis = schedule_.outer_axis + 1; axis < 3; ++axis) {
      inputs = ir_.mul(inputs, loops_.input(axis));
      outputs = ir_.mul(outputs, loops_.output(axis));
    }
    IrValue last_place = ir_.sub(ir_.add(tile.first, tile.count), ir_.i64(1));
    IrValue first =
        loops_.covering(schedule_.outer_axis, loops_.quotient(tile.first, inputs)).first;
    const Range last = loops_.covering(schedule_.outer_axis, loops_.quotient(last_place, inputs));
    return {ir_.mul(first, outputs),
            ir_.mul(ir_.sub(ir_.add(last.first, last.count), first), outputs)};
  }

  /// Steps over flat places of a plane, whose rows and slices have the numbers of `side`.
  void walk(const std::vector<SlotCursor>& planes, std::string_view side, Range places,
            const std::function<void(const std::vector<SlotCursor>&, Lanes, IrValue)>& body) const {
    IrValue width = frame_.number(fmt::format("{}_width", side));
    IrValue height = frame_.number(fmt::format("{}_height", side));
    IrValue end = ir_.add(places.first, places.count);
    IrValue first_line = loops_.quotient(places.first, width);
    IrValue lines =
        ir_.sub(loops_.quotient(ir_.add(end, ir_.sub(width, ir_.i64(1))), width), first_line);
    loops_.for_each("line", {first_line, lines}, [&](IrValue line) {
      IrValue origin = ir_.mul(line, width);
      IrValue first = ir_.max(ir_.sub(places.first, origin), ir_.i64(0));
      IrValue count = ir_.max(ir_.sub(ir_.min(ir_.sub(end, origin), width), first), ir_.i64(0));
      std::vector<SlotCursor> starts;
      starts.reserve(planes.size());
      for (const SlotCursor& plane : planes) {
        starts.push_back(plane.moved(kDepth, loops_.quotient(line, height))
                             .moved(kHeight, loops_.remainder(line, height))
                             .moved(kWidth, first));
      }
      const auto step = [&](IrValue done, IrValue active) {
        std::vector<SlotCursor> at = starts;
        for (SlotCursor& cursor : at) cursor = cursor.moved(kWidth, done);
        body(at, {kWidth, lanes_, active}, ir_.add(ir_.add(origin, first), done));
      };
      IrValue vectors = loops_.quotient(count, ir_.i64(lanes_));
      loops_.for_each("vector", {ir_.i64(0), vectors},
                      [&](IrValue i) { step(ir_.mul(i, lanes_), nullptr); });
      IrValue left = ir_.sub(count, ir_.mul(vectors, lanes_));
      ir_.when(ir_.compare(LLVMIntSGT, left, ir_.i64(0)),
               [&] { step(ir_.sub(count, left), left); });
    });
  }

  /// What is not for this tile goes to a spare sum, which is never stored.
  IrValue local_places(IrValue index, Lanes lanes, const Tile& tile, IrValue spare,
                       Ir::Variable counts) const {
    const auto like_index = [&](IrValue scalar) {
      return ir_.splat(ir_.resize(scalar, Ir::element_bits(index), true), lanes_);
    };
    IrValue local = ir_.sub(index, like_index(tile.places.first));
    IrValue is_here = ir_.compare(LLVMIntULT, local, like_index(tile.places.count));
    if (lanes.active != nullptr) is_here = ir_.binary(LLVMAnd, is_here, is_active(lanes));
    count_lanes(ir_, counts, is_here);
    return ir_.resize(ir_.select(is_here, local, like_index(spare)), 32, false);
  }

  IrValue staged_place(IrValue i) const {
    return ir_.offset(ir_.parameter(Ir::scratch), ir_.mul(i, sizeof(int32_t)));
  }
  IrValue staged_value(IrValue i) const { return sum_at(staged_place(ir_.i64(kBatch)), i); }

  void add_vector(const Tile& tile, IrValue first) const {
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
        ir_.store(ir_.binary(LLVMFAdd, ir_.load(scalar, sums[i]), share), sums[i]);
      }
    }
  }

  const PoolLoops loops_;
  const NodeFrame& frame_;
  const Ir& ir_;
  const ScatterSchedule schedule_;
  const int lanes_;
  const int64_t size_;
};

double all_windows(const PoolLayout& layout) {
  return static_cast<double>(layout.groups * layout.planes * layout.geometry.output_plane());
}

CpuNodeKernel scatter_kernel(const PoolLayout& layout, int64_t tile, Strays strays,
                             const CpuTarget& target, const Overrides& overrides) {
  const Geometry& geometry = layout.geometry;
  const int size = size_of(layout.dtype);
  const int lanes = target.vector_bytes() / size;
  CpuNodeKernel kernel = new_kernel(layout, 3 * all_windows(layout), overrides);
  std::vector<Slot>& slots = kernel.slots;
  const auto values = with_flat_planes(slots[kValues]);
  if (const auto index = with_flat_planes(slots[kIndex]); values && index) {
    slots[kValues] = *values;
    slots[kIndex] = *index;
  }
  slots[kStore] = with_flat_planes(slots[kStore]).value_or(slots[kStore]);

  // A row's last vector may read past the tile, and the spare sum lies past that.
  const int64_t spare = round_up(tile, lanes) + lanes;
  const int64_t tiles = ceil_div(geometry.input_plane(), tile);
  kernel.units = layout.groups * layout.planes * tiles;
  kernel.scratch_bytes = ScatterEmitter::kStagingBytes + 2 * (spare + lanes) * size;
  // The places of dx that are stored for each vector of dout.
  const int64_t pace = ceil_div(geometry.input_plane(), geometry.output_plane()) * lanes;
  kernel.numbers.insert(kernel.numbers.end(), {{"planes", layout.planes},
                                               {"plane", geometry.input_plane()},
                                               {"pooled_plane", geometry.output_plane()},
                                               {"tile", tile},
                                               {"tiles", tiles},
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
      is_flat && should_stream(layout, slots[kStore], kWidth, target, overrides)};
  kernel.key +=
      fmt::format(" scatter {} {} {}", static_cast<int>(strays), is_flat, schedule.streams);
  kernel.emit = [=](const NodeFrame& frame) { ScatterEmitter(frame, layout, schedule).emit(); };
  return kernel;
}

CpuNodeKernel gather_kernel(const PoolLayout& layout, Strays strays, const CpuTarget& target,
                            const Overrides& overrides) {
  constexpr int64_t kBlockColumns = 1024;
  // Several registers share the cost of the loops over windows.
  const int lanes = lanes_for(4 * target.vector_bytes() / size_of(layout.dtype), layout.planes,
                              layout.slots[kStore]);
  CpuNodeKernel kernel =
      new_kernel(layout, all_windows(layout) * layout.geometry.window_size() / 8, overrides);
  cut_into_units(kernel, overrides.as_if_huge ? UnitBlocks{lanes, 1, 2}
                                              : UnitBlocks{16 * lanes, 1, kBlockColumns});
  GatherSchedule schedule = {
      lanes,
      strays,
      layout.planes % lanes != 0,
      should_stream(layout, layout.slots[kStore], kPlanes, target, overrides),
      {}};
  std::ranges::transform(layout.geometry.axes, schedule.has_few.begin(), [](const PoolAxis& axis) {
    return !axis.is_adaptive && axis.reach() < 2 * axis.stride;
  });
  kernel.key += fmt::format(" gather {} {} {} {}", lanes, static_cast<int>(strays),
                            schedule.overlaps, schedule.streams);
  kernel.emit = [=](const NodeFrame& frame) { emit_gather({frame, layout}, schedule); };
  return kernel;
}

void emit_take(const PoolLoops& loops) {
  const Ir& ir = loops.ir;
  IrValue plane_size = ir.mul(ir.mul(loops.input(0), loops.input(1)), loops.input(2));
  loops.frame.for_each_unit([&](IrValue number) {
    const Unit unit = loops.unit(number);
    loops.for_each("column", unit.columns, [&](IrValue column) {
      loops.for_each("plane", unit.planes, [&](IrValue plane) {
        const auto at = [&](GradientSlot slot, IrValue depth, IrValue row, IrValue across) {
          return at_plane(loops, slot, unit.group, plane)
              .moved(kDepth, depth)
              .moved(kHeight, row)
              .moved(kWidth, across);
        };
        IrValue index = ir.resize(at(kIndex, unit.depth, unit.rows.first, column).load(), 64, true);
        IrValue is_inside = ir.compare(LLVMIntULT, index, plane_size);
        IrValue place = ir.select(is_inside, index, ir.i64(0));
        IrValue line = loops.quotient(place, loops.input(2));
        IrValue value =
            at(kValues, loops.quotient(line, loops.input(1)), loops.remainder(line, loops.input(1)),
               loops.remainder(place, loops.input(2)))
                .load();
        at(kStore, unit.depth, unit.rows.first, column)
            .store({}, std::array{ir.select(is_inside, value, ir.constant(loops.dtype, 0))});
      });
    });
  });
}

}  // namespace
}  // namespace pool

CpuNodePlan plan_max_pool_grad_on_cpu(const NodeStep& step, const CpuTarget& target,
                                      const Overrides& overrides) {
  using pool::Strays;
  constexpr int64_t kFewestChannels = 4;
  const pool::PoolLayout layout(step, pool::gradient_geometry(step.site), pool::kStore);
  const int64_t plane = layout.geometry.input_plane();
  const int64_t tile =
      std::min(plane, overrides.as_if_huge ? 37 : target.l2_bytes / 4 / size_of(layout.dtype));
  // What is stored in place cannot be stored again.
  const bool can_repair = !step.store.is_in_place();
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
                            {pool::gather_kernel(layout, strays, target, overrides)}}
              : CpuNodePlan{"scatter",
                            "each dout is added to a tile of sums that stays in the cache",
                            {{"tile", std::to_string(tile)}},
                            {pool::scatter_kernel(layout, tile, strays, target, overrides)}};
  plan.details.emplace_back("windows", layout.describe_windows());
  if (counts) plan.workspace_bytes = plan.kernels[0].units * static_cast<int64_t>(sizeof(int64_t));
  if (counts && !is_trusted) {
    CpuNodeKernel repair = pool::scatter_kernel(layout, tile, Strays::repaired, target, overrides);
    repair.units = 1;
    repair.numbers.emplace_back("counts", plan.kernels[0].units);
    repair.numbers.emplace_back("indices", element_count(step.site.shapes[pool::kIndex]));
    plan.kernels.push_back(std::move(repair));
  }
  return plan;
}

CpuNodePlan plan_max_pool_take_on_cpu(const NodeStep& step, const CpuTarget& /*target*/,
                                      const Overrides& overrides) {
  constexpr double kCyclesOfAnIndex = 20;
  const pool::PoolLayout layout(step, pool::forward_geometry(step.site), pool::kStore);
  CpuNodeKernel kernel =
      pool::new_kernel(layout, kCyclesOfAnIndex * pool::all_windows(layout), overrides);
  pool::cut_into_units(kernel, {.planes = layout.is_channels_last ? layout.planes : 1,
                                .columns = layout.width().output});
  kernel.emit = [layout](const NodeFrame& frame) { pool::emit_take({frame, layout}); };
  return {"elements", "each index is followed by itself", {}, {kernel}};
}

}  // namespace tiledag::detail
