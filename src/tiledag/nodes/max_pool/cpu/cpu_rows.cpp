// max_pool on the CPU, where the lanes are neighbouring windows of a row.
//
// A unit first runs the load slot once over a band of x, into scratch memory. There each row is
// sorted into phases: column m * stride + r is element m of phase r, and the padding is -inf. Each
// of a window's columns is then a plain load for a whole vector of windows.

#include <algorithm>

#include <fmt/core.h>

#include <tiledag/dag/shapes/layout.h>
#include <tiledag/nodes/max_pool/cpu/cpu_loops.h>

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
      : loops_(frame, layout),
        ir_(frame.ir),
        axes_(layout.geometry.axes),
        width_(axes_[2]),
        lanes_(lanes),
        unrolled_(is_unrolled(layout.geometry)),
        size_(size_of(layout.dtype)),
        lowest_shift_(staged_column(width_, 0).shift),
        phase_bytes_(frame.number("phase_bytes")),
        layer_rows_(frame.number("staged_rows")) {}

  void emit() {
    const Frame& frame = loops_.frame;
    frame.for_each_unit([&](IrValue number) {
      unit_ = loops_.unit(number);
      // The padding stays from one unit to the next, unless their columns differ.
      ir_.when(ir_.binary(LLVMOr, ir_.compare(LLVMIntEQ, number, ir_.parameter(Ir::begin)),
                          ir_.compare(LLVMIntSGT, frame.number("column_blocks"), ir_.i64(1))),
               [&] { fill_with_padding(); });
      layers_ = loops_.window(0, unit_.depth);
      rows_ = band_rows();
      loops_.for_each("plane", unit_.planes, [&](IrValue plane) {
        const auto at_plane = [&](size_t slot) {
          return frame.slot(slot)
              .moved(kGroups, unit_.group)
              .moved(kPlanes, plane)
              .hoisted(kWithinPlane);
        };
        const SlotCursor x = at_plane(0);
        const SlotCursor store = at_plane(1).moved(kDepth, unit_.depth);
        const NanWatch watch(loops_, lanes_);
        stage_band(x, watch);
        ir_.when(
            watch.has_seen(), [&] { pool_band(x, store, true); },
            [&] { pool_band(x, store, false); }, Ir::Likelihood::rare);
      });
    });
  }

 private:
  IrType vector() const { return ir_.type_of(loops_.dtype, lanes_); }

  void fill_with_padding() const {
    ir_.count_to("fill", loops_.frame.number("staged_vectors"), [&](IrValue i) {
      ir_.store(minus_infinity(loops_, lanes_),
                ir_.offset(ir_.parameter(Ir::scratch), ir_.mul(i, lanes_ * size_)));
    });
  }

  /// The rows of x from the first that the unit's windows reach to the last.
  Range band_rows() const {
    const PoolAxis& height = axes_[1];
    IrValue start = ir_.sub(ir_.mul(unit_.rows.first, height.stride), ir_.i64(height.padding));
    IrValue end = ir_.add(ir_.add(start, ir_.mul(unit_.rows.count, height.stride)),
                          ir_.i64(height.reach() + 1 - height.stride));
    IrValue first = ir_.max(start, ir_.i64(0));
    return {first, ir_.sub(ir_.min(end, loops_.input(1)), first)};
  }

  /// The address of element 0 of a row's phase 0. A margin of one vector lies before the first
  /// element that the unit needs.
  IrValue staged_row(IrValue depth, IrValue row) const {
    IrValue layer = loops_.quotient(ir_.sub(depth, layers_.first), ir_.i64(axes_[0].dilation));
    IrValue line = ir_.add(ir_.mul(layer, layer_rows_), ir_.sub(row, rows_.first));
    IrValue origin = ir_.mul(ir_.sub(ir_.i64(lanes_ - lowest_shift_), unit_.columns.first), size_);
    return ir_.offset(ir_.parameter(Ir::scratch),
                      ir_.add(ir_.mul(line, ir_.mul(phase_bytes_, width_.stride)), origin));
  }

  IrValue staged(IrValue row, IrValue phase, IrValue element) const {
    return ir_.offset(ir_.offset(row, ir_.mul(phase, phase_bytes_)), ir_.mul(element, size_));
  }

  void stage_band(const SlotCursor& x, const NanWatch& watch) const {
    IrValue stride = ir_.i64(width_.stride);
    IrValue whole = loops_.quotient(loops_.input(2), stride);  // elements that every phase has
    IrValue needed_end = ir_.add(ir_.add(unit_.columns.first, unit_.columns.count),
                                 ir_.i64(staged_column(width_, width_.size - 1).shift));
    IrValue end = ir_.max(ir_.min(needed_end, whole), ir_.i64(lanes_));
    IrValue first =
        ir_.min(ir_.max(ir_.add(unit_.columns.first, ir_.i64(lowest_shift_)), ir_.i64(0)),
                ir_.sub(end, ir_.i64(lanes_)));
    IrValue odd_columns = ir_.select(ir_.compare(LLVMIntSGT, needed_end, whole),
                                     loops_.remainder(loops_.input(2), stride), ir_.i64(0));

    loops_.for_each_tap(0, layers_, false, [&](IrValue depth) {
      loops_.for_each("staged_row", rows_, [&](IrValue row) {
        const SlotCursor line = x.moved(kDepth, depth).moved(kHeight, row);
        IrValue to = staged_row(depth, row);
        ir_.step_over("stage", ir_.sub(end, first), lanes_, [&](IrValue done, IrValue) {
          IrValue element = ir_.add(first, done);
          stage_vectors(line.moved(kWidth, ir_.mul(element, stride)), to, element, watch);
        });
        if (width_.stride == 1) return;
        loops_.for_each("odd_column", {ir_.i64(0), odd_columns}, [&](IrValue phase) {
          IrValue value = line.moved(kWidth, ir_.add(ir_.mul(whole, stride), phase)).load();
          watch.see({ir_.splat(value, lanes_)});
          ir_.store(value, staged(to, phase, whole));
        });
      });
    });
  }

  void stage_vectors(const SlotCursor& x, IrValue row, IrValue element,
                     const NanWatch& watch) const {
    const auto stride = static_cast<int>(width_.stride);
    std::vector<IrValue> parts;
    parts.reserve(stride);
    for (int part = 0; part < stride; ++part)
      parts.push_back(x.moved(kWidth, part * lanes_).load({kWidth, lanes_}));
    watch.see(parts);
    IrValue all = ir_.concatenate(parts);
    for (int phase = 0; phase < stride; ++phase) {
      ir_.store(ir_.shuffle(all, nullptr, lanes_, [&](int lane) { return lane * stride + phase; }),
                staged(row, ir_.i64(phase), element));
    }
  }

  /// One row of x under a row of windows. Its places count from the window's first column.
  struct TapRow {
    IrValue staged;
    IrValue places;
  };

  void pool_band(const SlotCursor& x, const SlotCursor& store, bool has_nan) const {
    const bool unrolled = unrolled_ && !has_nan;
    loops_.for_each("row", unit_.rows, [&](IrValue row) {
      const Range rows = loops_.window(1, row);
      const auto for_each_row = [&](const std::function<void(const TapRow&)>& body) {
        loops_.for_each_tap(0, layers_, unrolled, [&](IrValue depth) {
          loops_.for_each_tap(1, rows, unrolled, [&](IrValue tap_row) {
            body({staged_row(depth, tap_row),
                  loops_.places(loops_.flat({depth, tap_row, ir_.i64(0)}), lanes_)});
          });
        });
      };
      std::vector<TapRow> known;
      if (unrolled) for_each_row([&](const TapRow& tap_row) { known.push_back(tap_row); });
      IrValue top = loops_.places(loops_.flat({layers_.first, rows.first, ir_.i64(0)}), lanes_);
      const SlotCursor line = store.moved(kHeight, row);
      const std::vector<SlotCursor> ahead =
          has_nan ? std::vector<SlotCursor>() : rows_ahead(x, row);

      ir_.step_over("column", unit_.columns.count, lanes_, [&](IrValue done, IrValue) {
        IrValue column = ir_.add(unit_.columns.first, done);
        for (const SlotCursor& next : ahead)
          next.moved(kWidth, ir_.mul(column, width_.stride))
              .prefetch(kWidth, width_.stride * lanes_);
        IrValue starts = window_starts(column);
        const RunningMax best(loops_, ir_.add(top, padding_skipped(starts)));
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
  std::vector<SlotCursor> rows_ahead(const SlotCursor& x, IrValue row) const {
    constexpr int64_t kMostRows = 4;
    const SlotCursor first = x.moved(kDepth, layers_.first)
                                 .moved(kHeight, ir_.add(ir_.mul(row, axes_[1].stride),
                                                         loops_.frame.number("rows_ahead")));
    std::vector<SlotCursor> rows;
    for (int64_t layer = 0; layer < std::min(axes_[0].stride, kMostRows); ++layer) {
      for (int64_t next = 0; next < std::min(axes_[1].stride, kMostRows); ++next)
        rows.push_back(first.moved(kDepth, layer).moved(kHeight, next));
    }
    return rows;
  }

  IrValue window_starts(IrValue column) const {
    IrValue numbers = ir_.lane_numbers(loops_.place_bits, lanes_);
    return ir_.add(
        loops_.places(ir_.sub(ir_.mul(column, width_.stride), ir_.i64(width_.padding)), lanes_),
        ir_.mul(numbers, ir_.constant_like(numbers, width_.stride)));
  }

  /// From each window's start to its first real column, which wins if all is -inf.
  IrValue padding_skipped(IrValue starts) const {
    IrValue zero = ir_.constant_like(starts, 0);
    if (width_.padding == 0) return zero;
    if (width_.dilation == 1) return ir_.max(ir_.sub(zero, starts), zero);
    IrValue skipped = zero;
    for (int64_t tap = 0; tap * width_.dilation < width_.padding; ++tap) {
      skipped = ir_.select(ir_.compare(LLVMIntSLT, ir_.add(starts, skipped), zero),
                           ir_.constant_like(starts, (tap + 1) * width_.dilation), skipped);
    }
    return skipped;
  }

  void offer(const RunningMax& best, const TapRow& row, IrValue column, bool has_nan) const {
    for (int64_t tap = 0; tap < width_.size; ++tap) {
      const auto [phase, shift] = staged_column(width_, tap);
      IrValue values =
          ir_.load(vector(), ir_.offset(staged(row.staged, ir_.i64(phase), column), shift * size_));
      IrValue places = ir_.add(row.places, ir_.constant_like(row.places, tap * width_.dilation));
      has_nan ? best.offer(values, places) : best.offer_number(values, places);
    }
  }

  const PoolLoops loops_;
  const Ir& ir_;
  const std::array<PoolAxis, 3> axes_;
  const PoolAxis& width_;
  const int lanes_;
  const bool unrolled_;
  const int64_t size_;
  const int64_t lowest_shift_;
  IrValue phase_bytes_;
  IrValue layer_rows_;
  // Of the unit at hand.
  Unit unit_ = {};
  Range layers_ = {};
  Range rows_ = {};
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
  kernel.numbers.insert(kernel.numbers.end(), {{"phase_bytes", phase_bytes},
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
