// max_pool on the CPU, where the lanes are neighbouring windows of a row.
//
// A unit first runs the load slot once over a band of x, into scratch memory. There each row is
// sorted into phases: column m * stride + r is element m of phase r, and the padding is -inf. Each
// of a window's columns is then a plain load for a whole vector of windows.

#include <algorithm>

#include <fmt/core.h>

#include <tiledag/dag/shapes/layout.h>
#include <tiledag/nodes/max_pool/cpu/windows.h>

namespace tiledag::detail::pool {
namespace {

/// Where one of the columns of window o is staged: in element o + shift of a phase.
struct StagedColumn {
  int64_t phase;
  int64_t shift;
};

StagedColumn staged_column(const PoolAxis& width, int64_t tap) {
  const int64_t column = tap * width.dilation - width.padding;
  const int64_t shift = -ceil_div(-column, width.stride);
  return {column - shift * width.stride, shift};
}

class RowsEmitter {
 public:
  RowsEmitter(const Frame& frame, const PoolLayout& layout, int lanes)
      : frame_(frame), layout_(layout), lanes_(lanes) {}

  void emit() {
    loops_.for_each_unit([&](const Unit& unit) {
      unit_ = unit;
      // The padding stays from one unit to the next, unless their columns differ.
      ir_.when((unit.number == frame_.units().first) | (frame_.param("column_blocks") > 1), [&] {
        count_to("fill", frame_.param("staged_vectors"), [&](IrInt i) {
          ir_.store(minus_infinity(loops_, lanes_), frame_.scratch(i * (lanes_ * size_)));
        });
      });
      layers_ = loops_.window(0, unit.depth);
      rows_ = band_rows();
      for_each_in("plane", unit.planes, [&](IrInt plane) {
        const auto at_plane = [&](size_t slot) {
          return frame_.slot(slot).at({unit.group, plane}).hoisted(kWithinPlane);
        };
        const SlotCursor x = at_plane(0);
        const SlotCursor store = at_plane(1).moved(kDepth, unit.depth);
        const NanWatch watch(loops_, lanes_);
        stage_band(x, watch);
        ir_.when(
            watch.has_seen(), [&] { pool_band(x, store, true); },
            [&] { pool_band(x, store, false); }, Ir::Likelihood::rare);
      });
    });
  }

 private:
  /// The rows of x from the first that the unit's windows reach to the last.
  Range band_rows() const {
    const IrInt start = unit_.rows.first * height_.stride - height_.padding;
    const IrInt end =
        start + unit_.rows.count * height_.stride + (height_.reach() + 1 - height_.stride);
    const IrInt first = max(start, 0);
    return {first, min(end, loops_.input(1)) - first};
  }

  /// The address of element 0 of a row's phase 0. A margin of one vector lies before the first
  /// element that the unit needs.
  IrValue staged_row(IrInt depth, IrInt row) const {
    const IrInt layer = (depth - layers_.first) / depth_.dilation;
    const IrInt line = layer * layer_rows_ + (row - rows_.first);
    const IrInt origin = (IrInt(lanes_ - lowest_shift_) - unit_.columns.first) * size_;
    return frame_.scratch(line * (phase_bytes_ * width_.stride) + origin);
  }

  IrValue staged(IrValue row, IrInt phase, IrInt element) const {
    return ir_.offset(ir_.offset(row, phase * phase_bytes_), element * size_);
  }

  void stage_band(const SlotCursor& x, const NanWatch& watch) const {
    const int64_t stride = width_.stride;
    const IrInt whole = loops_.input(2) / stride;  // elements that every phase has
    const IrInt needed_end = unit_.columns.end() + staged_column(width_, width_.size - 1).shift;
    const IrInt end = max(min(needed_end, whole), lanes_);
    const IrInt first = min(max(unit_.columns.first + lowest_shift_, 0), end - lanes_);
    const IrInt odd_columns = select(needed_end > whole, loops_.input(2) % stride, 0);

    loops_.for_each_tap(0, layers_, false, [&](IrInt depth) {
      for_each_in("staged_row", rows_, [&](IrInt row) {
        const SlotCursor line = x.at({depth, row}, kDepth);
        IrValue to = staged_row(depth, row);
        cover_overlapping("stage", end - first, lanes_, [&](IrInt done, IrInt) {
          const IrInt element = first + done;
          stage_vectors(line.moved(kWidth, element * stride), to, element, watch);
        });
        if (stride == 1) return;
        for_range("odd_column", 0, odd_columns, 1, [&](IrInt phase) {
          IrValue value = line.moved(kWidth, whole * stride + phase).load();
          watch.see({ir_.splat(value, lanes_)});
          ir_.store(value, staged(to, phase, whole));
        });
      });
    });
  }

  void stage_vectors(const SlotCursor& x, IrValue row, IrInt element, const NanWatch& watch) const {
    const auto stride = static_cast<int>(width_.stride);
    Vectors parts(stride);
    for (int part = 0; part < stride; ++part)
      parts[part] = x.moved(kWidth, part * lanes_).load({kWidth, lanes_});
    watch.see(parts);
    IrValue all = ir_.concatenate(parts);
    for (int phase = 0; phase < stride; ++phase) {
      ir_.store(ir_.shuffle(all, nullptr, lanes_, [&](int lane) { return lane * stride + phase; }),
                staged(row, phase, element));
    }
  }

  /// One row of x under a row of windows. Its places count from the window's first column.
  struct TapRow {
    IrValue staged;
    IrInt places;
  };

  void pool_band(const SlotCursor& x, const SlotCursor& store, bool has_nan) const {
    const bool unrolled = is_unrolled(layout_.geometry) && !has_nan;
    for_each_in("row", unit_.rows, [&](IrInt row) {
      const Range rows = loops_.window(1, row);
      const auto for_each_row = [&](const std::function<void(const TapRow&)>& body) {
        loops_.for_each_tap(0, layers_, unrolled, [&](IrInt depth) {
          loops_.for_each_tap(1, rows, unrolled, [&](IrInt tap) {
            body({staged_row(depth, tap), loops_.places(loops_.flat({depth, tap, 0}), lanes_)});
          });
        });
      };
      std::vector<TapRow> known;
      if (unrolled) for_each_row([&](const TapRow& tap_row) { known.push_back(tap_row); });
      const IrInt top = loops_.places(loops_.flat({layers_.first, rows.first, 0}), lanes_);
      const SlotCursor line = store.moved(kHeight, row);
      const std::vector<SlotCursor> ahead =
          has_nan ? std::vector<SlotCursor>() : rows_ahead(x, row);

      cover_overlapping("column", unit_.columns.count, lanes_, [&](IrInt done, IrInt) {
        const IrInt column = unit_.columns.first + done;
        for (const SlotCursor& next : ahead)
          next.moved(kWidth, column * width_.stride).prefetch(kWidth, width_.stride * lanes_);
        const IrInt starts = loops_.places(column * width_.stride - width_.padding, lanes_) +
                             IrInt(ir_.lane_numbers(loops_.place_bits, lanes_)) * width_.stride;
        const RunningMax best(loops_, top + padding_skipped(starts));
        const auto offer_row = [&](const TapRow& tap_row) {
          offer(best, tap_row, column, has_nan);
        };
        if (unrolled) {
          std::ranges::for_each(known, offer_row);
        } else {
          for_each_row(offer_row);
        }
        loops_.store_maxima(line.moved(kWidth, column), {kWidth, lanes_}, best.values(),
                            ir_.add(best.places(), starts));
      });
    });
  }

  /// The rows that the next band has in the place of those under this row of windows. Asking for
  /// them now lets memory work while the windows are searched.
  std::vector<SlotCursor> rows_ahead(const SlotCursor& x, IrInt row) const {
    constexpr int64_t kMostRows = 4;
    const SlotCursor first =
        x.at({layers_.first, row * height_.stride + frame_.param("rows_ahead")}, kDepth);
    std::vector<SlotCursor> rows;
    for (int64_t layer = 0; layer < std::min(depth_.stride, kMostRows); ++layer) {
      for (int64_t next = 0; next < std::min(height_.stride, kMostRows); ++next)
        rows.push_back(first.at({layer, next}, kDepth));
    }
    return rows;
  }

  /// From each window's start to its first real column, which wins if all is -inf.
  IrInt padding_skipped(IrInt starts) const {
    IrInt skipped = ir_.constant_like(starts, 0);
    if (width_.padding > 0 && width_.dilation == 1) return max(-starts, skipped);
    for (int64_t column = 0; column < width_.padding; column += width_.dilation) {
      skipped = select(starts + skipped < 0, ir_.constant_like(starts, column + width_.dilation),
                       skipped);
    }
    return skipped;
  }

  void offer(const RunningMax& best, const TapRow& row, IrInt column, bool has_nan) const {
    for (int64_t tap = 0; tap < width_.size; ++tap) {
      const auto [phase, shift] = staged_column(width_, tap);
      IrValue values = ir_.load(ir_.type_of(loops_.dtype, lanes_),
                                ir_.offset(staged(row.staged, phase, column), shift * size_));
      const IrInt places = row.places + tap * width_.dilation;
      has_nan ? best.offer(values, places) : best.offer_number(values, places);
    }
  }

  const Frame& frame_;
  const PoolLayout& layout_;
  const int lanes_;
  const Ir& ir_ = frame_.ir;
  const PoolLoops loops_ = {frame_, layout_};
  const PoolAxis& depth_ = layout_.geometry.axes[0];
  const PoolAxis& height_ = layout_.geometry.axes[1];
  const PoolAxis& width_ = layout_.width();
  const int64_t size_ = size_of(layout_.dtype);
  const int64_t lowest_shift_ = staged_column(width_, 0).shift;
  const IrInt phase_bytes_ = frame_.param("phase_bytes");
  const IrInt layer_rows_ = frame_.param("staged_rows");
  // Of the unit at hand.
  Unit unit_;
  Range layers_;
  Range rows_;
};

}  // namespace

std::optional<CpuNodePlan> plan_rows(const PoolLayout& layout, const CpuTarget& target) {
  constexpr int64_t kLongestStride = 4;
  constexpr int64_t kWidestWindow = 16;
  constexpr int64_t kLongestReach = 1024;
  constexpr int64_t kBlockColumns = 256;
  const auto& [depth, height, width] = layout.geometry.axes;
  const int size = size_of(layout.dtype);
  const int register_lanes = target.vector_bytes() / size;
  if ((layout.is_channels_last && layout.planes >= std::min(register_lanes, 4)) ||
      height.is_adaptive || width.is_adaptive || width.stride > kLongestStride ||
      width.size > kWidestWindow || width.reach() > kLongestReach || width.input < width.stride) {
    return std::nullopt;
  }
  const int lanes =
      std::min(lanes_for(register_lanes, width.output, layout.slots.back()),
               lanes_for(register_lanes, width.input / width.stride, layout.slots[0]));
  if (lanes < std::min(register_lanes, 4)) return std::nullopt;

  // The last block of each axis may be almost twice as long as the others.
  const auto longest = [](int64_t extent, int64_t block) {
    return extent < 2 * block ? extent : block + extent % block;
  };
  UnitBlocks blocks = {.columns = target.worth_starting(kBlockColumns, lanes)};
  const int64_t shifts = staged_column(width, width.size - 1).shift - staged_column(width, 0).shift;
  const int64_t phase_bytes =
      round_up(longest(width.output, blocks.columns) + shifts + 2 * lanes, lanes) * size;
  const int64_t row_bytes = phase_bytes * width.stride;
  if (depth.most_taps() > target.l2_bytes / row_bytes) return std::nullopt;
  const int64_t rows_in_l1 = target.l1_bytes * 2 / 3 / (row_bytes * depth.most_taps());
  const int64_t fitting = std::max((rows_in_l1 - height.reach() - 1) / height.stride + 1,
                                   ceil_div(height.reach(), height.stride));
  const int64_t bands = ceil_div(height.output, std::max<int64_t>(fitting, 1));
  blocks.rows = height.output / bands;
  const int64_t staged_rows = std::min(
      height.input, (longest(height.output, blocks.rows) - 1) * height.stride + height.reach() + 1);
  if (staged_rows > target.l2_bytes / (row_bytes * depth.most_taps())) return std::nullopt;
  const int64_t staged_bytes = staged_rows * row_bytes * depth.most_taps();
  const bool takes_plane = blocks.rows == height.output && depth.is_unit();
  if (takes_plane) blocks.planes = std::max<int64_t>(target.l1_bytes / staged_bytes, 1);

  CpuNodeKernel kernel =
      new_kernel(layout, 2 * layout.window_count() * layout.geometry.window_size() / lanes, target);
  cut_into_units(kernel, blocks);
  kernel.scratch_bytes = staged_bytes;
  kernel.params.insert(kernel.params.end(), {{"phase_bytes", phase_bytes},
                                             {"staged_rows", staged_rows},
                                             {"staged_vectors", staged_bytes / (lanes * size)},
                                             {"rows_ahead", blocks.rows == height.output
                                                                ? depth.stride * height.input
                                                                : blocks.rows * height.stride}});
  kernel.key += fmt::format(" rows {}", lanes);
  kernel.emit = [layout, lanes](const Frame& frame) { RowsEmitter(frame, layout, lanes).emit(); };
  return CpuNodePlan{
      "rows",
      "each lane takes a window of a row, from a band of x that is sorted by the stride",
      {{"lanes", std::to_string(lanes)},
       {"tile", fmt::format("{} x {}", blocks.rows, std::min(blocks.columns, width.output))},
       {"scratch bytes", std::to_string(staged_bytes)}},
      {kernel}};
}

}  // namespace tiledag::detail::pool
