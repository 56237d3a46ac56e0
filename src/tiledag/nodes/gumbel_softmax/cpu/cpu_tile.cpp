#include <tiledag/nodes/gumbel_softmax/cpu/cpu_tile.h>

#include <cmath>

#include <tiledag/base/fail.h>
#include <tiledag/codegen/cpu/loops.h>
#include <tiledag/codegen/cpu/random.h>
#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail::gumbel {

RowTile::RowTile(const Frame& frame, const CpuRowSchedule& schedule, IrValue number)
    : frame_(frame),
      ir_(frame.ir),
      schedule_(schedule),
      size_(size_of(schedule.dtype)),
      width_(schedule.is_across() ? frame.param("width") : schedule.rows_in_step),
      buffer_bytes_(frame.param("buffer")),
      origin_(schedule.place_axis() + 1, ir_.i64(0)) {
  const auto extent = [&](int axis) { return frame.param(fmt::format("extent{}", axis)); };
  for (int axis = schedule.row_axis; axis > 0; --axis) {
    IrValue count = axis == schedule.row_axis ? frame.param("tiles") : extent(axis);
    origin_[axis] = ir_.binary(LLVMURem, number, count);
    number = ir_.binary(LLVMUDiv, number, count);
  }
  origin_[0] = number;
  IrValue& first_row = origin_[schedule.row_axis];
  first_row = ir_.mul(first_row, width_);
  rows_ = schedule.rows_in_step > 1 ? ir_.min(width_, ir_.sub(extent(schedule.row_axis), first_row))
                                    : ir_.i64(1);
  places_ = extent(schedule.place_axis());
}

RowTile RowTile::part(IrValue first_place, IrValue places) const {
  RowTile part = *this;
  part.origin_.back() = first_place;
  part.places_ = places;
  part.is_part_ = true;
  return part;
}

IrValue RowTile::start_of(Buffer buffer) const {
  return ir_.offset(ir_.parameter(Ir::scratch), ir_.mul(buffer_bytes_, buffer));
}

IrValue RowTile::address(Buffer buffer, IrValue row, IrValue place) const {
  return ir_.offset(start_of(buffer), ir_.mul(ir_.add(ir_.mul(place, width_), row), size_));
}

IrValue RowTile::stream_stride(int axis) const {
  return frame_.param(fmt::format("stream{}", axis));
}

SlotCursor RowTile::cursor(SlotNumber slot, IrValue row, IrValue place) const {
  SlotCursor cursor = frame_.slot(slot);
  for (int axis = 0; axis <= schedule_.place_axis(); ++axis)
    cursor = cursor.moved(axis, origin_[axis]);
  return cursor.moved(schedule_.row_axis, row).moved(schedule_.place_axis(), place);
}

bool RowTile::turns(const Move& move) const {
  return move.direction == Direction::through_fewer ||
         (schedule_.is_across() && move.direction != Direction::across);
}

void RowTile::for_each_run(const Move& move, const std::function<void(const Run&)>& body) const {
  IrValue zero = ir_.i64(0);
  if (move.direction == Direction::flat) {
    body({schedule_.place_axis(), zero, zero, ir_.mul(rows_, places_), zero});
  } else if (move.direction == Direction::along) {
    count_to("row", rows_, [&](IrValue row) {
      body({schedule_.place_axis(), row, zero, places_, ir_.mul(ir_.mul(row, places_), size_)});
    });
  } else if (move.direction != Direction::across) {
    body({schedule_.row_axis, zero, zero, ir_.mul(rows_, places_), zero});
  } else {
    count_to("place", places_, [&](IrValue place) {
      body({schedule_.row_axis, zero, place, rows_, ir_.mul(ir_.mul(place, width_), size_)});
    });
  }
}

/// Between the order of a move, and that of the arithmetic.
void RowTile::turn(Buffer from, Buffer to, bool into_lanes) const {
  if (schedule_.is_across()) return transpose(from, to, into_lanes);
  IrType place_of_rows = ir_.type_of(schedule_.dtype, schedule_.rows_in_step);
  count_to("transpose.places", places_, [&](IrValue place) {
    const auto at = [&](Buffer buffer, bool is_padded) {
      return ir_.offset(start_of(buffer),
                        ir_.mul(ir_.mul(place, is_padded ? width_ : rows_), size_));
    };
    ir_.store(ir_.load(place_of_rows, at(from, !into_lanes)), at(to, into_lanes));
  });
}

/// A row's last square runs into the next row, so it is written first.
void RowTile::transpose(Buffer from, Buffer to, bool into_lanes) const {
  const int side = 16 / size_;
  const int lanes = ir_.target().vector_bytes() / size_;
  IrValue row_bytes = ir_.mul(places_, size_);
  IrValue last_square = ir_.binary(LLVMAnd, ir_.sub(places_, ir_.i64(1)), ir_.i64(-side));
  step_past(ir_, "transpose.rows", rows_, lanes, [&](IrValue first_row) {
    step_past(ir_, "transpose.places", places_, side, [&](IrValue from_last) {
      IrValue place = ir_.sub(last_square, from_last);
      IrValue corner = ir_.offset(start_of(into_lanes ? from : to),
                                  ir_.add(ir_.mul(first_row, row_bytes), ir_.mul(place, size_)));
      const auto in_row = [&](int row) { return ir_.offset(corner, ir_.mul(row_bytes, row)); };
      const auto at_place = [&](int i) {
        return address(into_lanes ? to : from, first_row, ir_.add(place, ir_.i64(i)));
      };
      std::vector<IrValue> vectors(side);
      for (int i = 0; i < side; ++i) {
        std::vector<IrValue> parts;
        for (int row = i; row < lanes && into_lanes; row += side)
          parts.push_back(ir_.load(ir_.type_of(schedule_.dtype, side), in_row(row)));
        vectors[i] = into_lanes ? ir_.concatenate(parts)
                                : ir_.load(ir_.type_of(schedule_.dtype, lanes), at_place(i));
      }
      vectors = transpose_in_squares(ir_, vectors);
      for (int i = 0; i < side && into_lanes; ++i) ir_.store(vectors[i], at_place(i));
      for (int row = 0; row < lanes && !into_lanes; ++row)
        ir_.store(ir_.subvector(vectors[row % side], row / side * side, side), in_row(row));
    });
  });
}

void RowTile::load(SlotNumber slot, const Move& move, Buffer buffer, double padding) const {
  if (!schedule_.is_across()) {
    ir_.store(ir_.constant(schedule_.dtype, convert(padding, schedule_.dtype), schedule_.lanes),
              address(buffer, ir_.i64(0), places_));
  }
  IrValue start = start_of(turns(move) ? transposing : buffer);
  for_each_run(move, [&](const Run& run) {
    const SlotCursor first = cursor(slot, run.row, run.place).hoisted(AxisMask{1} << run.axis);
    IrValue to = ir_.offset(start, run.byte);
    cover_run(ir_, run.length, move.lanes, true, [&](IrValue at, int lanes) {
      ir_.store(first.moved(run.axis, at).load({run.axis, lanes}),
                ir_.offset(to, ir_.mul(at, size_)));
    });
  });
  if (turns(move)) turn(transposing, buffer, true);
}

void RowTile::load_x() const { load(kXSlot, schedule_.x, scores, -INFINITY); }

void RowTile::load_noise() const {
  if (schedule_.draws) {
    draw();
  } else {
    load(kNoiseSlot, schedule_.noise, weights, 0);
  }
}

/// A run's last vector spills into the next run, which then overwrites that.
void RowTile::draw() const {
  const Move& move = schedule_.noise;
  IrValue seed = frame_.slot(kSeedSlot).load();
  IrValue corner = frame_.slot(kOffsetSlot).load();
  for (int axis = 0; axis <= schedule_.place_axis(); ++axis)
    corner = ir_.add(corner, ir_.mul(origin_[axis], stream_stride(axis)));
  IrValue row_stride = stream_stride(schedule_.row_axis);
  IrValue place_stride = stream_stride(schedule_.place_axis());
  IrValue start = start_of(turns(move) ? transposing : weights);

  for_each_run(move, [&](const Run& run) {
    IrValue first =
        ir_.add(corner, ir_.add(ir_.mul(run.row, row_stride), ir_.mul(run.place, place_stride)));
    IrValue stride = run.axis == schedule_.row_axis ? row_stride : place_stride;
    IrValue spread = ir_.mul(ir_.lane_numbers(64, move.lanes), ir_.splat(stride, move.lanes));
    step_past(ir_, "draw", run.length, move.lanes, [&](IrValue at) {
      IrValue index = ir_.add(first, ir_.mul(at, stride));
      IrValue bits = schedule_.draws_in_runs
                         ? random_run(ir_, seed, index, move.lanes)
                         : random_lanes(ir_, seed, ir_.add(ir_.splat(index, move.lanes), spread));
      ir_.store(ir_.resize(bits, 8 * size_, false),
                ir_.offset(start, ir_.add(run.byte, ir_.mul(at, size_))));
    });
  });
  if (turns(move)) turn(transposing, weights, true);
}

void RowTile::store() const {
  const Move& move = schedule_.store;
  Buffer soft = weights;
  Buffer hard = scores;
  if (turns(move) && schedule_.needs_soft()) turn(weights, soft = transposing, false);
  if (turns(move) && schedule_.needs_winner) turn(scores, hard = weights, false);

  const bool may_overlap = !frame_.slot(kStoreSlot).slot().is_in_place();
  for_each_run(move, [&](const Run& run) {
    const SlotCursor first =
        cursor(kStoreSlot, run.row, run.place).hoisted(AxisMask{1} << run.axis);
    cover_run(ir_, run.length, move.lanes, may_overlap, [&](IrValue at, int lanes) {
      const auto read = [&](Buffer buffer) {
        return ir_.load(ir_.type_of(schedule_.dtype, lanes),
                        ir_.offset(start_of(buffer), ir_.add(run.byte, ir_.mul(at, size_))));
      };
      const IrValue results[] = {read(schedule_.needs_winner ? hard : soft), read(soft)};
      first.moved(run.axis, at).store({run.axis, lanes}, results);
    });
  });
}

void RowTile::prefetch(SlotNumber number, const Move& move, IrValue row, IrValue place) const {
  // The steps of a transposed tile are counted off along its first row, which the others may
  // follow.
  const bool is_transposed = schedule_.is_across() && turns(move);
  const SlotCursor here =
      cursor(number, row, is_transposed ? ir_.mul(place, schedule_.lanes) : place);
  const int axis =
      goes_from_row_to_row(move.direction) ? schedule_.row_axis : schedule_.place_axis();
  const Slot& slot = here.slot();
  for (size_t i = 0; i < slot.operands.size(); ++i) {
    const Operand& operand = slot.operands[i];
    if (operand.storage == Storage::index || operand.strides[axis] != 1) continue;
    for (int byte = 0; byte < schedule_.lanes * size_of(operand.dtype); byte += kCacheLineBytes)
      ir_.prefetch(ir_.offset(here.address(i), byte));
  }
}

void RowTile::prefetch_next_inputs(IrValue row, IrValue place) const {
  if (is_part_ || (schedule_.rows_in_step > 1 && !schedule_.is_across())) {
    place = ir_.add(place, places_);
  } else {
    row = ir_.add(row, width_);
  }
  prefetch(kXSlot, schedule_.x, row, place);
  if (!schedule_.draws) prefetch(kNoiseSlot, schedule_.noise, row, place);
}

void RowTile::prefetch_outputs(IrValue row, IrValue place) const {
  prefetch(kStoreSlot, schedule_.store, row, place);
}

}  // namespace tiledag::detail::gumbel
