#include <algorithm>
#include <bit>

#include <tiledag/base/fail.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/nodes/gumbel_softmax/cpu/cpu_schedule.h>
#include <tiledag/nodes/gumbel_softmax/node.h>
#include <tiledag/nodes/gumbel_softmax/rows.h>

namespace tiledag::detail {
namespace gumbel {
namespace {

/// The least power of two that holds `count`, within bounds.
int lanes_holding(int64_t count, int least, int most) {
  return static_cast<int>(std::clamp<uint64_t>(std::bit_ceil<uint64_t>(count), least, most));
}

class CpuRowPlanner {
 public:
  CpuRowPlanner(const NodeStep& step, const CpuTarget& target)
      : step_(step),
        rows_(step),
        target_(target),
        size_(size_of(rows_.dtype)),
        register_lanes_(target.vector_bytes() / size_),
        draw_lanes_(2 * target.vector_bytes()),
        schedule_{.dtype = rows_.dtype,
                  .row_axis = rows_.row_axis(),
                  .x = {},
                  .noise = {},
                  .store = {},
                  .draws = !rows_.noise,
                  .is_hard = rows_.is_hard,
                  .needs_winner = rows_.needs_winner,
                  .weights = rows_.weights} {
    choose_step();
    choose_tiles();
    schedule_.x = move_of(rows_.x);
    schedule_.store = move_of(rows_.store);
    schedule_.noise = rows_.noise ? move_of(*rows_.noise) : move_of_stream();
    schedule_.draws_in_runs = stream_is_adjacent(goes_from_row_to_row(schedule_.noise.direction));
  }

  CpuNodePlan plan() const {
    CpuNodePlan plan = {schedule_.rows_in_step > 1 ? "across rows" : "along rows", reason()};
    plan.details = {{"tile", fmt::format("{} rows by {} places", width_, chunk_)},
                    {"lanes", std::to_string(schedule_.lanes)},
                    {"noise", rows_.noise               ? "given"
                              : schedule_.draws_in_runs ? "drawn, four from each counter"
                                                        : "drawn, one from each counter"}};
    if (holds_whole_rows()) {
      plan.kernels = {kernel(Pass::whole_rows)};
      return plan;
    }
    plan.details.emplace_back(
        "pieces", fmt::format("{} for each row, which is too long for the buffers", pieces()));
    plan.kernels = {kernel(Pass::find_largest), kernel(Pass::sum_up), kernel(Pass::write)};
    plan.workspace_bytes = tiles() * pieces() * static_cast<int>(Field::count) * width_ * 8;
    return plan;
  }

 private:
  bool stream_is_adjacent(bool across) const {
    return !rows_.noise &&
           rows_.stream_strides[across ? rows_.row_axis() : rows_.place_axis()] == 1;
  }

  bool is_better_across() const {
    // A row on its own pays for three folds of its lanes, and for its last vector's idle ones.
    const int64_t long_row = 4 * draw_lanes_;
    if (rows_.neighbours() < std::min<int64_t>(register_lanes_, rows_.length())) return false;
    return rows_.length() < long_row || stream_is_adjacent(true) ||
           (!rows_.lies_along_rows(rows_.x) && !rows_.lies_along_rows(rows_.store));
  }

  void choose_step() {
    // Four registers at a time hide the latency of the polynomials.
    const int most = 4 * register_lanes_;
    const int few = lanes_holding(rows_.neighbours(), 1, most);
    if (few > 1 && few < most && !rows_.lies_along_rows(rows_.x) && few * rows_.length() >= most) {
      schedule_.lanes = most;
      width_ = schedule_.rows_in_step = few;
    } else if (is_better_across()) {
      schedule_.lanes = schedule_.rows_in_step = std::max(few, register_lanes_);
    } else {
      schedule_.lanes = lanes_holding(rows_.length(), register_lanes_, most);
    }
  }

  std::string reason() const {
    if (schedule_.rows_in_step == 1)
      return fmt::format("vectors run along rows of {}, one row at a time", rows_.length());
    if (!schedule_.is_across())
      return fmt::format("a vector has several places of {} rows that interleave",
                         rows_.neighbours());
    return fmt::format("each lane takes a row of {}, as {}", rows_.length(),
                       rows_.lies_along_rows(rows_.x) && !stream_is_adjacent(true)
                           ? "rows are too short for vectors of their own"
                           : "neighbouring rows interleave");
  }

  void choose_tiles() {
    // Holding a row saves reading it twice more and drawing its noise again, which costs more
    // than the last cache does.
    const int64_t most_elements = target_.worth_starting(
        std::clamp<int64_t>(4 * target_.l2_bytes, 2 << 20, 4 << 20) / size_, 256);
    const int64_t length = chunk_ = rows_.length();
    const int64_t l1_elements = target_.l1_bytes / (4 * size_);
    if (schedule_.is_across()) {
      const int64_t step = std::max(schedule_.lanes, draw_lanes_);
      const bool has_runs = !rows_.lies_along_rows(rows_.x) || stream_is_adjacent(true);
      width_ =
          std::max<int64_t>(l1_elements / length / step * step, has_runs ? step : schedule_.lanes);
      width_ = std::min(width_, round_up(rows_.neighbours(), schedule_.lanes));
      if (width_ * length > most_elements) width_ = schedule_.lanes;
    }
    if (width_ * length <= most_elements) return;

    constexpr int64_t kEnoughUnits = 64;
    chunk_ = std::min(
        length, std::max<int64_t>(std::min(2 * l1_elements, most_elements) / width_, draw_lanes_));
    piece_ = round_up(ceil_div(length, ceil_div(kEnoughUnits, tiles())), chunk_);
  }

  bool holds_whole_rows() const { return chunk_ == rows_.length(); }
  int64_t tiles() const { return rows_.batches() * ceil_div(rows_.neighbours(), width_); }
  int64_t pieces() const { return holds_whole_rows() ? 1 : ceil_div(rows_.length(), piece_); }

  Direction direction_along(bool has_no_gap) const {
    return schedule_.is_across() && holds_whole_rows() && has_no_gap ? Direction::flat
                                                                     : Direction::along;
  }

  Direction direction_across(bool has_no_gap) const {
    if (schedule_.is_across() || !has_no_gap) return Direction::across;
    return rows_.neighbours() == width_ ? Direction::through : Direction::through_fewer;
  }

  int64_t run_length(Direction direction) const {
    const int64_t rows = std::min(width_, rows_.neighbours());
    return direction == Direction::across  ? rows
           : direction == Direction::along ? chunk_
                                           : chunk_ * rows;
  }

  bool moves_along(bool would_rather) const {
    return schedule_.rows_in_step == 1 || (schedule_.is_across() && would_rather);
  }

  Move move_of(const Slot& slot) const {
    const Direction direction =
        moves_along(rows_.lies_along_rows(slot))
            ? direction_along(slot.merges(rows_.row_axis(), rows_.place_axis()))
            : direction_across(slot.merges(rows_.place_axis(), rows_.row_axis()));
    const uint64_t fitting = std::bit_floor<uint64_t>(run_length(direction));
    return {direction, static_cast<int>(std::min<uint64_t>(fitting, 2 * register_lanes_))};
  }

  Move move_of_stream() const {
    const int64_t row_stride = rows_.stream_strides[rows_.row_axis()];
    const int64_t place_stride = rows_.stream_strides[rows_.place_axis()];
    const Direction direction =
        moves_along(place_stride == 1 && row_stride != 1)
            ? direction_along(row_stride == rows_.length())
            : direction_across(place_stride == row_stride * rows_.neighbours());
    const bool has_runs = stream_is_adjacent(goes_from_row_to_row(direction));
    return {direction,
            lanes_holding(run_length(direction), 2, has_runs ? draw_lanes_ : draw_lanes_ / 4)};
  }

  CpuNodeKernel kernel(Pass pass) const {
    CpuRowSchedule schedule = schedule_;
    schedule.pass = pass;
    CpuNodeKernel kernel;
    kernel.slots = {rows_.x, rows_.store, step_.loads[kTau], step_.loads[kSeed],
                    step_.loads[kOffset]};
    if (rows_.noise) kernel.slots.push_back(*rows_.noise);
    kernel.emit = [schedule](const Frame& frame) { emit_rows(frame, schedule); };
    kernel.key = fmt::format("{} {} {} {} {} {}", schedule.rows_in_step, schedule.lanes,
                             schedule.draws_in_runs, schedule.is_hard,
                             static_cast<int>(schedule.weights), static_cast<int>(pass));
    for (const Move& move : {schedule.x, schedule.noise, schedule.store})
      kernel.key += fmt::format(" {}:{}", static_cast<int>(move.direction), move.lanes);

    // Draws, padding and transposed squares all run past the end of a tile.
    const int64_t places = round_up(chunk_, std::max(4, schedule.lanes / schedule.rows_in_step));
    const int64_t buffer = round_up((places * width_ + draw_lanes_) * size_, kCacheLineBytes);
    kernel.params = {{"width", width_},  {"tiles", ceil_div(rows_.neighbours(), width_)},
                     {"buffer", buffer}, {"chunk", chunk_},
                     {"piece", piece_},  {"pieces", pieces()}};
    for (int axis = 0; axis <= rows_.place_axis(); ++axis) {
      kernel.params.emplace_back(fmt::format("extent{}", axis), rows_.x.shape[axis]);
      kernel.params.emplace_back(fmt::format("stream{}", axis), rows_.stream_strides[axis]);
    }
    constexpr int64_t kElementsWorthAThread = 4096;
    kernel.has_f64_math = rows_.dtype == DType::f64;
    kernel.units = tiles() * pieces();
    kernel.scratch_bytes = (schedule.rows_in_step > 1 ? 3 : 2) * buffer;
    kernel.useful_threads = std::clamp<int64_t>(
        element_count(rows_.x.shape) / target_.worth_starting(kElementsWorthAThread), 1,
        kernel.units);
    return kernel;
  }

  const NodeStep& step_;
  Rows rows_;
  const CpuTarget& target_;
  int size_;
  int register_lanes_;
  int draw_lanes_;  ///< the numbers from two registers of counters
  CpuRowSchedule schedule_;
  int64_t width_ = 1;
  int64_t chunk_ = 0;
  int64_t piece_ = 0;
};

}  // namespace
}  // namespace gumbel

CpuNodePlan plan_gumbel_softmax_on_cpu(const NodeStep& step, const CpuTarget& target) {
  return gumbel::CpuRowPlanner(step, target).plan();
}

}  // namespace tiledag::detail
