// max_pool_grad on the CPU, by adding each dout at its index.

#include <algorithm>

#include <fmt/core.h>

#include <tiledag/dag/shapes/layout.h>
#include <tiledag/nodes/max_pool/cpu/gradient.h>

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

}  // namespace tiledag::detail::pool
