// max_pool_grad on the CPU, by adding each dout at its index.

#include <algorithm>

#include <fmt/core.h>

#include <tiledag/dag/shapes/layout.h>
#include <tiledag/nodes/max_pool/cpu/cpu_gradient.h>

namespace tiledag::detail::pool {
namespace {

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
    const SlotCursor plane = at_plane(loops_, slot, tile.group, tile.plane).hoisted(kWithinPlane);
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
    ir_.store(lanes.active == nullptr
                  ? zeros()
                  : ir_.select(ir_.first_lanes(lanes.active, lanes_), zeros(), values),
              sums);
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

  /// Steps over flat places of a plane, whose rows and layers have the numbers of `side`.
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
    if (lanes.active != nullptr)
      is_here = ir_.binary(LLVMAnd, is_here, ir_.first_lanes(lanes.active, lanes_));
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
  const Frame& frame_;
  const Ir& ir_;
  const ScatterSchedule schedule_;
  const int lanes_;
  const int64_t size_;
};

}  // namespace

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
      is_flat && should_stream(layout, slots[kStore], kWidth, target)};
  kernel.key +=
      fmt::format(" scatter {} {} {}", static_cast<int>(strays), is_flat, schedule.streams);
  kernel.emit = [=](const Frame& frame) { ScatterEmitter(frame, layout, schedule).emit(); };
  return kernel;
}

}  // namespace tiledag::detail::pool
