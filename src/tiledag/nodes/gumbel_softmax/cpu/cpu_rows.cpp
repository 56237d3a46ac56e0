// The arithmetic of gumbel_softmax on a tile's buffers, and the kernels that are made of it.

#include <cmath>
#include <limits>

#include <tiledag/codegen/cpu/loops.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/nodes/gumbel_softmax/cpu/cpu_tile.h>

namespace tiledag::detail::gumbel {
namespace {

/// Of the rows of one step, or of a part of each.
struct Summary {
  IrValue peak;
  IrValue total;
  IrValue winner;  ///< i64
};

class RowEmitter {
 public:
  RowEmitter(const Frame& frame, const CpuRowSchedule& schedule)
      : frame_(frame),
        ir_(frame.ir),
        schedule_(schedule),
        dtype_(schedule.dtype),
        bits_(bits_of(dtype_)),
        lanes_(schedule.lanes),
        rows_(schedule.rows_in_step),
        weight_(weight_formula(dtype_, schedule.weights)),
        factors_(compute(sharpness_formula(dtype_), {frame.slot(kTauSlot).load()})) {}

  void emit() const {
    frame_.for_each_unit([&](IrValue unit) {
      if (schedule_.pass == Pass::whole_rows) {
        do_whole_rows(RowTile(frame_, schedule_, unit));
      } else {
        do_piece(unit);
      }
    });
  }

 private:
  using Join = IrValue (RowEmitter::*)(IrValue, IrValue) const;
  /// Some rows of a tile: as many as a step has.
  struct Strip {
    const RowTile& tile;
    IrValue row;
  };

  std::vector<IrValue> compute(const FlatGraph& graph, const std::vector<IrValue>& inputs) const {
    return frame_.compute(graph, Ir::lanes_of(inputs[0]), inputs);
  }
  IrValue number(double value, int lanes) const {
    return ir_.constant(dtype_, convert(value, dtype_), lanes);
  }
  /// Passes over a NaN `b`, which shows in the sum of the weights instead.
  IrValue larger(IrValue a, IrValue b) const {
    return ir_.select(ir_.compare(LLVMRealOGT, b, a), b, a);
  }
  IrValue plus(IrValue a, IrValue b) const { return ir_.binary(LLVMFAdd, a, b); }
  IrValue minus(IrValue a, IrValue b) const { return ir_.binary(LLVMFSub, a, b); }
  IrValue times(IrValue a, IrValue b) const { return ir_.binary(LLVMFMul, a, b); }
  IrValue times_plus(IrValue a, IrValue b, IrValue c) const {
    return ir_.intrinsic("llvm.fmuladd", {a, b, c});
  }
  IrValue earlier(IrValue a, IrValue b) const { return ir_.min(a, b); }
  IrValue weight(IrValue score, IrValue peak) const {
    return compute(weight_, {score, peak, factors_[0], factors_[1]})[0];
  }

  /// Finite, so that a part of a row with only -inf has the weights 0.
  IrValue least_peak(int lanes) const {
    return number(dtype_ == DType::f32 ? std::numeric_limits<float>::lowest()
                                       : std::numeric_limits<double>::lowest(),
                  lanes);
  }
  Summary empty_summary() const {
    return {least_peak(rows_), number(0, rows_), ir_.splat(ir_.i64(INT64_MAX), rows_)};
  }

  /// From a value for each lane to one for each row.
  IrValue folded(IrValue value, Join join) const {
    for (int half = lanes_ / 2; half >= rows_; half /= 2)
      value = (this->*join)(ir_.subvector(value, 0, half), ir_.subvector(value, half, half));
    return value;
  }

  /// The way back.
  IrValue spread(IrValue value) const {
    return rows_ == 1 ? ir_.splat(value, lanes_)
                      : ir_.shuffle(value, nullptr, lanes_, [&](int lane) { return lane % rows_; });
  }

  void for_each_step(const Strip& strip, const char* name,
                     const std::function<void(IrValue place)>& body) const {
    step_past(ir_, name, strip.tile.places(), lanes_ / rows_, body);
  }
  IrValue read(const Strip& strip, RowTile::Buffer buffer, IrValue place) const {
    return ir_.load(ir_.type_of(dtype_, lanes_), strip.tile.address(buffer, strip.row, place));
  }
  void write(const Strip& strip, RowTile::Buffer buffer, IrValue place, IrValue value) const {
    ir_.store(value, strip.tile.address(buffer, strip.row, place));
  }
  IrValue places_of_lanes(IrValue place) const {
    IrValue first = ir_.splat(ir_.resize(place, bits_, true), lanes_);
    return ir_.add(first, ir_.shuffle(ir_.lane_numbers(bits_, lanes_), nullptr, lanes_,
                                      [&](int lane) { return lane / rows_; }));
  }

  IrValue find_largest(const Strip& strip) const {
    const Ir::Variable largest = ir_.variable(number(-INFINITY, lanes_), "largest");
    for_each_step(strip, "largest", [&](IrValue place) {
      ir_.set(largest, larger(ir_.get(largest), read(strip, RowTile::scores, place)));
    });
    return folded(ir_.get(largest), &RowEmitter::larger);
  }

  /// Gives the peak.
  IrValue add_noise(const Strip& strip, IrValue largest) const {
    IrValue scale = ir_.splat(factors_[2], lanes_);
    IrValue shift = times(spread(largest), minus(number(0, lanes_), scale));
    const Ir::Variable peak = ir_.variable(least_peak(lanes_), "peak");
    for_each_step(strip, "score", [&](IrValue place) {
      strip.tile.prefetch_next_inputs(strip.row, place);
      IrValue noise = read(strip, RowTile::weights, place);
      if (schedule_.draws) {
        IrValue bits = ir_.resize(ir_.bitcast(noise, ir_.integer_type(bits_, lanes_)), 32, false);
        noise = compute(noise_formula(dtype_), {bits})[0];
      }
      IrValue score =
          times_plus(noise, scale, times_plus(read(strip, RowTile::scores, place), scale, shift));
      write(strip, RowTile::scores, place, score);
      ir_.set(peak, larger(ir_.get(peak), score));
      if (!schedule_.needs_soft()) prefetch_outputs(strip, place);
    });
    return folded(ir_.get(peak), &RowEmitter::larger);
  }

  void prefetch_outputs(const Strip& strip, IrValue place) const {
    if (schedule_.pass != Pass::sum_up) strip.tile.prefetch_outputs(strip.row, place);
  }

  /// The winner is counted from the tile's first place.
  Summary weigh(const Strip& strip, IrValue peak) const {
    IrValue peaks = spread(peak);
    IrValue nowhere = ir_.constant(integer_dtype(bits_, true), INT32_MAX, lanes_);
    const Ir::Variable total = ir_.variable(number(0, lanes_), "total");
    const Ir::Variable excess = ir_.variable(number(0, lanes_), "excess");
    const Ir::Variable winner = ir_.variable(nowhere, "winner");
    for_each_step(strip, "weigh", [&](IrValue place) {
      IrValue score = read(strip, RowTile::scores, place);
      IrValue term = weight(score, peaks);
      if (schedule_.needs_winner) {
        IrValue here =
            ir_.select(ir_.compare(LLVMRealOEQ, score, peaks), places_of_lanes(place), nowhere);
        ir_.set(winner, earlier(ir_.get(winner), here));
      }
      if (!schedule_.needs_soft()) {
        ir_.set(total, plus(ir_.get(total), term));
        return;
      }
      prefetch_outputs(strip, place);
      write(strip, RowTile::weights, place, term);
      // Kahan's summation.
      term = minus(term, ir_.get(excess));
      IrValue sum = plus(ir_.get(total), term);
      ir_.set(excess, minus(minus(sum, ir_.get(total)), term));
      ir_.set(total, sum);
    });
    return {peak, folded(ir_.get(total), &RowEmitter::plus),
            ir_.resize(folded(ir_.get(winner), &RowEmitter::earlier), 64, true)};
  }

  /// `winner` is counted from the tile's first place, and fits 32 bits.
  void finish(const Strip& strip, IrValue total, IrValue winner) const {
    std::vector<IrValue> scales = compute(scales_formula(dtype_), {total});
    for (IrValue& scale : scales) scale = spread(scale);
    IrValue winners = spread(ir_.resize(winner, bits_, true));
    for_each_step(strip, "finish", [&](IrValue place) {
      if (schedule_.needs_soft())
        write(strip, RowTile::weights, place,
              times(read(strip, RowTile::weights, place), scales[0]));
      if (schedule_.needs_winner) {
        IrValue wins = ir_.compare(LLVMIntEQ, places_of_lanes(place), winners);
        write(strip, RowTile::scores, place, ir_.select(wins, scales[1], scales[2]));
      }
    });
  }

  void do_whole_rows(const RowTile& tile) const {
    tile.load_x();
    tile.load_noise();
    step_past(ir_, "strip", tile.rows(), rows_, [&](IrValue row) {
      const Strip strip = {tile, row};
      const Summary summary = weigh(strip, add_noise(strip, find_largest(strip)));
      finish(strip, summary.total, summary.winner);
    });
    tile.store();
  }

  Summary merged(const Summary& a, const Summary& b) const {
    IrValue peak = larger(a.peak, b.peak);
    const auto share = [&](const Summary& part) {
      return times(part.total, weight(part.peak, peak));
    };
    const auto claim = [&](const Summary& part) {
      return ir_.select(ir_.compare(LLVMRealOEQ, part.peak, peak), part.winner,
                        empty_summary().winner);
    };
    return {peak, plus(share(a), share(b)), earlier(claim(a), claim(b))};
  }

  /// Runs `loop`, which hands summaries to the function that it is given, and merges those.
  Summary merge_all(const std::function<void(const std::function<void(Summary)>&)>& loop) const {
    const Summary empty = empty_summary();
    const Ir::Variable peak = ir_.variable(empty.peak, "peak");
    const Ir::Variable total = ir_.variable(empty.total, "total");
    const Ir::Variable winner = ir_.variable(empty.winner, "winner");
    const auto so_far = [&] { return Summary{ir_.get(peak), ir_.get(total), ir_.get(winner)}; };
    loop([&](const Summary& part) {
      const Summary both = merged(so_far(), part);
      ir_.set(peak, both.peak);
      ir_.set(total, both.total);
      ir_.set(winner, both.winner);
    });
    return so_far();
  }

  IrValue field(IrValue unit, Field which) const {
    IrValue number =
        ir_.add(ir_.mul(unit, static_cast<int>(Field::count)), ir_.i64(static_cast<int>(which)));
    return ir_.offset(frame_.workspace(), ir_.mul(number, 8 * rows_));
  }

  /// A tile of such long rows is one strip.
  void do_piece(IrValue unit) const {
    IrValue pieces = frame_.param("pieces");
    IrValue piece = ir_.binary(LLVMURem, unit, pieces);
    const RowTile rows(frame_, schedule_, ir_.binary(LLVMUDiv, unit, pieces));
    const auto for_each_piece = [&](const std::function<void(IrValue)>& body) {
      count_to("piece", pieces, [&](IrValue i) { body(ir_.add(ir_.sub(unit, piece), i)); });
    };
    const auto for_each_chunk = [&](const std::function<void(const Strip&, IrValue)>& body) {
      IrValue begin = ir_.mul(piece, frame_.param("piece"));
      IrValue end = ir_.min(ir_.add(begin, frame_.param("piece")), rows.places());
      const Ir::Variable next = ir_.variable(begin, "chunk");
      ir_.repeat("chunk", [&] {
        IrValue first = ir_.get(next);
        ir_.set(next, ir_.min(ir_.add(first, frame_.param("chunk")), end));
        const RowTile tile = rows.part(first, ir_.sub(ir_.get(next), first));
        tile.load_x();
        if (schedule_.pass != Pass::find_largest) tile.load_noise();
        body({tile, ir_.i64(0)}, ir_.splat(first, rows_));
        return ir_.compare(LLVMIntSLT, ir_.get(next), end);
      });
    };
    IrType floats = ir_.type_of(dtype_, rows_);

    const Ir::Variable largest = ir_.variable(number(-INFINITY, rows_), "largest");
    const auto raise_largest = [&](IrValue to) { ir_.set(largest, larger(ir_.get(largest), to)); };
    if (schedule_.pass == Pass::find_largest) {
      for_each_chunk([&](const Strip& strip, IrValue) { raise_largest(find_largest(strip)); });
      ir_.store(ir_.get(largest), field(unit, Field::largest));
      return;
    }
    for_each_piece(
        [&](IrValue each) { raise_largest(ir_.load(floats, field(each, Field::largest))); });

    if (schedule_.pass == Pass::sum_up) {
      const Summary summary = merge_all([&](const auto& take) {
        for_each_chunk([&](const Strip& strip, IrValue first) {
          const Summary part = weigh(strip, add_noise(strip, ir_.get(largest)));
          take({part.peak, part.total, ir_.add(part.winner, first)});
        });
      });
      ir_.store(summary.peak, field(unit, Field::peak));
      ir_.store(summary.total, field(unit, Field::total));
      ir_.store(summary.winner, field(unit, Field::winner));
      return;
    }

    const Summary row = merge_all([&](const auto& take) {
      for_each_piece([&](IrValue each) {
        take({ir_.load(floats, field(each, Field::peak)),
              ir_.load(floats, field(each, Field::total)),
              ir_.load(ir_.integer_type(64, rows_), field(each, Field::winner))});
      });
    });
    for_each_chunk([&](const Strip& strip, IrValue first) {
      if (schedule_.needs_soft()) {
        add_noise(strip, ir_.get(largest));
        weigh(strip, row.peak);
      }
      // As unsigned, a winner before the chunk is far after it.
      IrValue winner = ir_.intrinsic(
          "llvm.umin", {ir_.sub(row.winner, first), ir_.splat(ir_.i64(INT32_MAX), rows_)});
      finish(strip, row.total, winner);
      strip.tile.store();
    });
  }

  const Frame& frame_;
  const Ir& ir_;
  const CpuRowSchedule& schedule_;
  DType dtype_;
  int bits_;
  int lanes_;
  int rows_;
  FlatGraph weight_;
  std::vector<IrValue> factors_;  ///< and the scale, as sharpness_formula gives them
};

}  // namespace

void emit_rows(const Frame& frame, const CpuRowSchedule& schedule) {
  RowEmitter(frame, schedule).emit();
}

}  // namespace tiledag::detail::gumbel
