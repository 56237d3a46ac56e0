#pragma once

// The moves between a tile's tensors and its buffers.

#include <tiledag/codegen/cpu/frame.h>
#include <tiledag/nodes/gumbel_softmax/cpu/cpu_schedule.h>

namespace tiledag::detail::gumbel {

/// Runs `body` at 0, stride, 2 * stride ... below `length`, which is at least 1.
inline void step_past(const Ir&, const char* name, IrInt length, int stride, const LoopBody& body) {
  length.is(1) ? body(0) : for_range(name, 0, length, stride, body);
}

/// Covers a run exactly: with `lanes` lanes, and what is left with one.
inline void cover_run(const Ir&, IrInt length, int lanes, bool may_overlap,
                      const std::function<void(IrValue at, int lanes)>& body) {
  IrInt covered = 0;
  if (lanes > 1) {
    covered = may_overlap ? select(length >= lanes, length, 0) : round_down(length, lanes);
    Ir::current().when(length >= lanes, [&] {
      cover_overlapping("vector", covered, lanes, [&](IrInt at, IrInt) { body(at, lanes); });
    });
  }
  for_range("rest", covered, length, 1, [&](IrInt at) { body(at, 1); });
}

/// Some rows, or the same part of each.
class RowTile {
 public:
  /// Whole rows, the `number`-th tile of the call.
  RowTile(const Frame& frame, const CpuRowSchedule& schedule, IrValue number);
  RowTile part(IrValue first_place, IrValue places) const;

  IrValue rows() const { return rows_; }
  IrValue places() const { return places_; }

  /// `scores` holds x, then the scores, and last the one-hot rows. `weights` holds the noise or
  /// its random bits, then the weights, and last the soft rows.
  enum Buffer : uint8_t { scores, weights, transposing };
  IrValue address(Buffer buffer, IrValue row, IrValue place) const;

  /// Where a step has several places, the last is padded with -inf.
  void load_x() const;
  void load_noise() const;
  void store() const;
  /// Asks for a share of the lines that a later move will need, at each step of the arithmetic.
  void prefetch_next_inputs(IrValue row, IrValue place) const;
  void prefetch_outputs(IrValue row, IrValue place) const;

 private:
  struct Run {
    int axis;
    IrValue row;
    IrValue place;
    IrValue length;
    IrValue byte;  ///< where it starts in a buffer that is laid out in its direction
  };
  void for_each_run(const Move& move, const std::function<void(const Run&)>& body) const;
  bool turns(const Move& move) const;
  void turn(Buffer from, Buffer to, bool into_lanes) const;
  void transpose(Buffer from, Buffer to, bool into_lanes) const;
  void load(SlotNumber slot, const Move& move, Buffer buffer, double padding) const;
  void draw() const;
  void prefetch(SlotNumber slot, const Move& move, IrValue row, IrValue place) const;
  SlotCursor cursor(SlotNumber slot, IrValue row, IrValue place) const;
  IrValue start_of(Buffer buffer) const;
  IrValue stream_stride(int axis) const;

  const Frame& frame_;
  const Ir& ir_;
  const CpuRowSchedule& schedule_;
  int size_;
  IrValue width_;
  IrValue buffer_bytes_;
  std::vector<IrValue> origin_;  ///< the first element's place along each axis
  IrValue rows_;
  IrValue places_;
  bool is_part_ = false;
};

}  // namespace tiledag::detail::gumbel
