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

/// Each lane has the same element of another plane, and adds up the windows over it.
void emit_gather(const PoolLoops& loops, int lane_count, Strays strays) {
  const Ir& ir = loops.ir;
  const Lanes lanes = {kPlanes, lane_count};
  IrValue no_counts = ir.constant(DType::i32, 0, lane_count);
  loops.frame.for_each_unit([&](IrValue number) {
    const Unit unit = loops.unit(number);
    const Ir::Variable counts = ir.variable(no_counts, "counts");
    const Range slices = loops.covering(0, unit.depth);
    const Range rows = loops.covering(1, unit.rows.first);
    loops.for_each("column", unit.columns, [&](IrValue column) {
      const Range columns = loops.covering(2, column);
      IrValue place = loops.flat({unit.depth, unit.rows.first, column});
      ir.step_over("plane", unit.planes.count, lane_count, [&](IrValue done, IrValue due) {
        IrValue plane = ir.add(unit.planes.first, done);
        const auto at = [&](GradientSlot slot, const Place& where) {
          return at_plane(loops, slot, unit.group, plane)
              .moved(kDepth, where[0])
              .moved(kHeight, where[1])
              .moved(kWidth, where[2]);
        };
        IrValue zeros = ir.constant(loops.dtype, 0, lane_count);
        const Ir::Variable sum = ir.variable(zeros, "sum");
        const Ir::Variable found = ir.variable(no_counts, "found");
        loops.for_each("slice", slices, [&](IrValue depth) {
          loops.for_each("row", rows, [&](IrValue row) {
            loops.for_each("window", columns, [&](IrValue window) {
              IrValue index = at(kIndex, {depth, row, window}).load(lanes);
              IrValue is_here =
                  ir.compare(LLVMIntEQ, index,
                             ir.splat(ir.resize(place, Ir::element_bits(index), true), lane_count));
              IrValue share =
                  ir.select(is_here, at(kValues, {depth, row, window}).load(lanes), zeros);
              ir.set(sum, ir.binary(LLVMFAdd, ir.get(sum), share));
              count_lanes(ir, found, is_here);
            });
          });
        });
        at(kStore, {unit.depth, unit.rows.first, column}).store(lanes, std::array{ir.get(sum)});
        // The lanes that repeat the step before were counted there.
        IrValue is_new = ir.compare(LLVMIntSGE, ir.lane_numbers(32, lane_count),
                                    ir.splat(ir.resize(ir.sub(due, done), 32, true), lane_count));
        ir.set(counts, ir.add(ir.get(counts), ir.select(is_new, ir.get(found), no_counts)));
      });
    });
    if (strays == Strays::counted) store_count(loops, number, ir.get(counts));
  });
}

/// Adds each dout to a tile of sums in scratch memory, one at a time, and then stores the tile.
class ScatterEmitter {
 public:
  ScatterEmitter(const NodeFrame& frame, const PoolLayout& layout, int lanes, Strays strays,
                 size_t outer_axis)
      : loops_(frame, layout),
        frame_(frame),
        ir_(frame.ir),
        lanes_(lanes),
        strays_(strays),
        outer_axis_(outer_axis),
        size_(size_of(layout.dtype)) {}

  void emit() const {
    const auto clear_sums = [&] {
      ir_.count_to("clear", frame_.number("tile_vectors"), [&](IrValue i) {
        ir_.store(ir_.constant(loops_.dtype, 0, lanes_), sum_at(ir_.mul(i, lanes_)));
      });
    };
    if (strays_ != Strays::repaired) {
      clear_sums();
      frame_.for_each_unit([&](IrValue unit) { run_unit(unit); });
      return;
    }
    const Ir::Variable found = ir_.variable(ir_.i64(0), "found");
    ir_.count_to("count", frame_.number("counts"), [&](IrValue unit) {
      ir_.set(found, ir_.add(ir_.get(found), ir_.load(found.type, count_of_unit(loops_, unit))));
    });
    ir_.when(ir_.compare(LLVMIntNE, ir_.get(found), frame_.number("indices")), [&] {
      clear_sums();
      ir_.count_to("unit", frame_.number("all_tiles"), [&](IrValue unit) { run_unit(unit); });
    });
  }

  /// Before the sums: one vector of places, and one of values.
  static constexpr int64_t kStagingBytes = 2 * kCacheLineBytes;

 private:
  IrValue sum_at(IrValue place) const {
    return ir_.offset(ir_.offset(ir_.parameter(Ir::scratch), kStagingBytes), ir_.mul(place, size_));
  }

  void run_unit(IrValue unit) const {
    IrValue tiles = frame_.number("tiles");
    IrValue planes = frame_.number("planes");
    IrValue plane = loops_.quotient(unit, tiles);
    const auto cursor = [&](GradientSlot slot) {
      return at_plane(loops_, slot, loops_.quotient(plane, planes), loops_.remainder(plane, planes))
          .hoisted(1 << kDepth | 1 << kHeight | 1 << kWidth);
    };
    IrValue first = ir_.mul(loops_.remainder(unit, tiles), frame_.number("tile"));
    const Range tile = {first,
                        ir_.min(frame_.number("tile"), ir_.sub(frame_.number("plane"), first))};

    const Ir::Variable counts = ir_.variable(ir_.constant(DType::i32, 0, lanes_), "counts");
    walk({cursor(kValues), cursor(kIndex)}, "dout", windows_over(tile),
         [&](const std::vector<SlotCursor>& at, Lanes lanes, IrValue) {
           add_vector(at[0].load(lanes), at[1].load(lanes), lanes, tile, counts);
         });
    if (strays_ == Strays::counted) store_count(loops_, unit, ir_.get(counts));

    walk({cursor(kStore)}, "dx", tile,
         [&](const std::vector<SlotCursor>& at, Lanes lanes, IrValue place) {
           at[0].store(lanes, std::array{ir_.load(ir_.type_of(loops_.dtype, lanes_),
                                                  sum_at(ir_.sub(place, first)))});
         });
    ir_.count_to("clear",
                 loops_.quotient(ir_.add(tile.count, ir_.i64(lanes_ - 1)), ir_.i64(lanes_)),
                 [&](IrValue i) {
                   ir_.store(ir_.constant(loops_.dtype, 0, lanes_), sum_at(ir_.mul(i, lanes_)));
                 });
  }

  /// Flat places of dout.
  Range windows_over(Range tile) const {
    if (strays_ != Strays::counted) return {ir_.i64(0), frame_.number("pooled_plane")};
    IrValue inputs = ir_.i64(1);
    IrValue outputs = ir_.i64(1);
    for (size_t axis = outer_axis_ + 1; axis < 3; ++axis) {
      inputs = ir_.mul(inputs, loops_.input(axis));
      outputs = ir_.mul(outputs, loops_.output(axis));
    }
    IrValue last_place = ir_.sub(ir_.add(tile.first, tile.count), ir_.i64(1));
    IrValue first = loops_.covering(outer_axis_, loops_.quotient(tile.first, inputs)).first;
    const Range last = loops_.covering(outer_axis_, loops_.quotient(last_place, inputs));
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
  void add_vector(IrValue values, IrValue index, Lanes lanes, Range tile,
                  Ir::Variable counts) const {
    const auto like_index = [&](IrValue scalar) {
      return ir_.splat(ir_.resize(scalar, Ir::element_bits(index), true), lanes_);
    };
    IrValue local = ir_.sub(index, like_index(tile.first));
    IrValue is_here = ir_.compare(LLVMIntULT, local, like_index(tile.count));
    if (lanes.active != nullptr) {
      is_here =
          ir_.binary(LLVMAnd, is_here,
                     ir_.compare(LLVMIntSLT, ir_.lane_numbers(Ir::element_bits(index), lanes_),
                                 like_index(lanes.active)));
    }
    count_lanes(ir_, counts, is_here);
    IrValue places = ir_.parameter(Ir::scratch);
    IrValue shares = ir_.offset(places, kStagingBytes / 2);
    ir_.store(ir_.resize(ir_.select(is_here, local, like_index(frame_.number("spare"))), 32, false),
              places);
    ir_.store(values, shares);
    IrType scalar = ir_.type_of(loops_.dtype);
    for (int lane = 0; lane < lanes_; ++lane) {
      IrValue place = ir_.load(ir_.integer_type(32), ir_.offset(places, lane * sizeof(int32_t)));
      IrValue sum = sum_at(ir_.resize(place, 64, false));
      ir_.store(ir_.binary(LLVMFAdd, ir_.load(scalar, sum),
                           ir_.load(scalar, ir_.offset(shares, lane * size_))),
                sum);
    }
  }

  const PoolLoops loops_;
  const NodeFrame& frame_;
  const Ir& ir_;
  const int lanes_;
  const Strays strays_;
  const size_t outer_axis_;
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
  kernel.scratch_bytes = ScatterEmitter::kStagingBytes + (spare + lanes) * size;
  kernel.numbers.insert(kernel.numbers.end(), {{"planes", layout.planes},
                                               {"plane", geometry.input_plane()},
                                               {"pooled_plane", geometry.output_plane()},
                                               {"tile", tile},
                                               {"tiles", tiles},
                                               {"all_tiles", kernel.units},
                                               {"spare", spare},
                                               {"tile_vectors", spare / lanes + 1},
                                               {"dout_height", slots[kValues].shape[kHeight]},
                                               {"dout_width", slots[kValues].shape[kWidth]},
                                               {"dx_height", slots[kStore].shape[kHeight]},
                                               {"dx_width", slots[kStore].shape[kWidth]}});
  const size_t outer_axis =
      std::ranges::find_if_not(geometry.axes.begin(), geometry.axes.end() - 1, &PoolAxis::is_unit) -
      geometry.axes.begin();
  kernel.key += fmt::format(" scatter {}", static_cast<int>(strays));
  kernel.emit = [=](const NodeFrame& frame) {
    ScatterEmitter(frame, layout, lanes, strays, outer_axis).emit();
  };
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
  kernel.key += fmt::format(" gather {} {}", lanes, static_cast<int>(strays));
  kernel.emit = [=](const NodeFrame& frame) { emit_gather({frame, layout}, lanes, strays); };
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
      std::min(plane, overrides.as_if_huge ? 37 : target.l2_bytes / 2 / size_of(layout.dtype));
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
