// accuracy on the CPU. One kernel judges parts of the rows, and leaves a tally for each part in the
// workspace. A second adds those up, and stores the results unless a label was refused.

#include <algorithm>
#include <bit>

#include <tiledag/base/fail.h>
#include <tiledag/codegen/cpu/frame.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/nodes/accuracy/node.h>

namespace tiledag::detail {
namespace ranking {
namespace {

constexpr int64_t kNoRow = INT64_MAX;
/// The rows whose labels, targets and counts are kept in scratch memory, 8 bytes each.
constexpr int64_t kBlockRows = 512;

/// How many rows are correct, and the first that has a bad label. Each part leaves one in the
/// workspace.
struct Tally {
  static constexpr int64_t kBytes = 16;
  static IrValue address(const Frame& frame, IrInt part, int word) {
    return frame.workspace(part * kBytes + (sizeof(FaultWords) + word * sizeof(int64_t)));
  }

  void add(IrInt more_correct, IrInt other_bad_row) const {
    ir.add_to(correct, more_correct);
    ir.set(bad_row, min(ir.get(bad_row), other_bad_row));
  }

  const Ir& ir;
  Ir::Variable correct = ir.variable(ir.i64(0), "correct");
  Ir::Variable bad_row = ir.variable(ir.i64(kNoRow), "bad_row");
};

struct JudgeSchedule {
  DType dtype;
  DType place_dtype;
  bool is_along;
  int lanes;
};

class Judge {
 public:
  Judge(const Frame& frame, const JudgeSchedule& schedule) : frame_(frame), schedule_(schedule) {}

  void emit() const {
    frame_.for_each_unit([&](IrInt part) {
      IrInt unit = part;
      const Range rows = frame_.take_block(unit, "row");
      const Tally tally = {ir_};
      if (schedule_.is_along) {
        for_each_in("row", rows, [&](IrInt row) { judge_row(row, tally); });
      } else {
        for_each_block("block", rows.count, kBlockRows, [&](Range block) {
          judge_block({rows.first + block.first, block.count}, tally);
        });
      }
      ir_.store(ir_.get(tally.correct), Tally::address(frame_, part, 0));
      ir_.store(ir_.get(tally.bad_row), Tally::address(frame_, part, 1));
    });
  }

 private:
  struct Label {
    IrInt is_valid;
    IrValue place;  ///< 0 for a bad label, so that nothing outside the row is read
    IrValue target;
  };

  IrInt is_valid(IrValue label) const { return ir_.compare(LLVMIntULE, label, largest_label_); }
  IrValue label_value(IrInt row) const { return frame_.slot(kLabel).at({row}).load(); }

  Label label_of(IrInt row) const {
    IrValue label = label_value(row);
    const IrInt valid = is_valid(label);
    const IrInt place = select(valid, label, 0);
    IrValue target = is_float(schedule_.dtype) ? scores_.at({row, place}).load() : label;
    return {valid, place.spread(bits_, 1), target};
  }

  void add_verdict(const Tally& tally, IrInt row, IrInt valid, IrInt count) const {
    count = count.spread(64, 1);
    const IrInt passes = is_float(schedule_.dtype) ? count < k_ : count != 0;
    tally.add(ir_.resize(valid & passes, 64, false), select(valid, kNoRow, row));
  }

  IrValue counts(int lanes, const Vectors& inputs) const {
    return frame_.compute(formula_, lanes, inputs)[0];
  }

  void judge_row(IrInt row, const Tally& tally) const {
    const int lanes = schedule_.lanes;
    const Label label = label_of(row);
    const SlotCursor first = scores_.at({row}).along(1);
    const SlotCursor ahead = scores_.at({row + frame_.param("ahead")});
    IrValue none = ir_.constant(schedule_.place_dtype, 0, lanes);
    const Ir::Variable count = ir_.variable(none, "count");
    cover_with_tail("place", length_, lanes, [&](IrInt due, IrValue left) {
      // The tail ends with the row, and so needs no masked load.
      const IrInt at = left == nullptr ? due : length_ - lanes;
      for (int lane = 0; lane < lanes; lane += kCacheLineBytes / 4)
        ahead.moved(1, at).moved(1, lane).prefetch(1);
      IrValue scores = first.moved(1, at).load({1, lanes});
      const IrInt places = at.spread(bits_, lanes) + ir_.lane_numbers(bits_, lanes);
      IrValue more = counts(lanes, {scores, label.target, places, label.place});
      if (left != nullptr) more = ir_.select(places >= due.spread(bits_, lanes), more, none);
      ir_.add_to(count, more);
    });
    add_verdict(tally, row, label.is_valid, sum_of_lanes(ir_.get(count)));
  }

  void judge_block(Range rows, const Tally& tally) const {
    enum Array : uint8_t { places, targets, totals };
    const auto dtype_of = [&](Array array) {
      return array == targets ? schedule_.dtype : schedule_.place_dtype;
    };
    const auto address = [&](Array array, IrInt row) {
      return ir_.offset(frame_.scratch(array * kBlockRows * 8), row * size_of(dtype_of(array)));
    };
    const auto read = [&](Array array, IrInt row, int lanes) {
      return ir_.load(ir_.type_of(dtype_of(array), lanes), address(array, row));
    };
    count_to("label", rows.count, [&](IrInt row) {
      const Label label = label_of(rows.first + row);
      ir_.store(label.place, address(places, row));
      ir_.store(label.target, address(targets, row));
      ir_.store(ir_.constant(schedule_.place_dtype, 0), address(totals, row));
    });
    count_to("place", length_, [&](IrInt place) {
      const SlotCursor column = scores_.at({rows.first, place}).along(0);
      const SlotCursor ahead = column.moved(1, 2);
      const auto add_counts = [&](IrInt row, int lanes) {
        ahead.at({row}).prefetch(0);
        IrValue more = counts(lanes, {column.at({row}).load({0, lanes}), read(targets, row, lanes),
                                      place.spread(bits_, 1), read(places, row, lanes)});
        ir_.store(ir_.add(read(totals, row, lanes), more), address(totals, row));
      };
      cover_with_tail("vector", rows.count, schedule_.lanes, [&](IrInt row, IrValue left) {
        if (left == nullptr) return add_counts(row, schedule_.lanes);
        count_to("rest", left, [&](IrInt done) { add_counts(row + done, 1); });
      });
    });
    count_to("verdict", rows.count, [&](IrInt row) {
      const IrInt number = rows.first + row;
      add_verdict(tally, number, is_valid(label_value(number)), read(totals, row, 1));
    });
  }

  const Frame& frame_;
  const JudgeSchedule schedule_;
  const Ir& ir_ = frame_.ir;
  const SlotCursor& scores_ = frame_.slot(kRows);
  const int bits_ = bits_of(schedule_.place_dtype);
  const FlatGraph formula_ = counting_formula(schedule_.dtype, schedule_.place_dtype);
  const IrInt length_ = frame_.param("length");
  const IrInt k_ = frame_.param("k");
  const IrInt largest_label_ = frame_.param("largest_label");
};

/// Its slots are the labels and the store.
void emit_totals(const Frame& frame, bool checks) {
  const Ir& ir = frame.ir;
  const Tally all = {ir};
  for_range("part", 0, frame.param("parts"), 1, [&](IrInt part) {
    all.add(ir.load(ir.integer_type(64), Tally::address(frame, part, 0)),
            ir.load(ir.integer_type(64), Tally::address(frame, part, 1)));
  });
  const auto store_results = [&] {
    frame.slot(1).store({}, Vectors{ir.resize(ir.get(all.correct), 32, true),
                                    ir.resize(frame.param("rows"), 32, true)});
    ir.store(ir.i64(-1), frame.workspace());
  };
  if (!checks) return store_results();
  const IrInt bad_row = ir.get(all.bad_row);
  ir.when(bad_row == kNoRow, store_results, [&] {
    ir.store(bad_row, frame.workspace());
    ir.store(frame.slot(0).at({bad_row}).load(), frame.workspace(8));
  });
}

}  // namespace
}  // namespace ranking

CpuNodePlan plan_accuracy_on_cpu(const NodeStep& step, const CpuTarget& target) {
  using namespace ranking;
  const Rules rules(step.site);
  const Slot& rows = step.loads[kRows];
  const Slot labels = step.loads[kLabel].regrouped({Dims{0}});
  const DType dtype = step.site.dtypes[kRows];
  const int register_lanes = target.vector_bytes() / size_of(dtype);
  const bool is_along = lies_along_rows(rows) || rules.rows < register_lanes;
  const bool is_wide = size_of(dtype) == 8 || rules.length > INT32_MAX;
  // A row's last vector overlaps the one before it, so a wide one would repeat much of a short row.
  const int64_t fitting = rules.length >= 16 * register_lanes
                              ? 4 * register_lanes
                              : std::min<int64_t>(rules.length, register_lanes);
  const JudgeSchedule schedule = {
      dtype, is_wide ? DType::i64 : DType::i32, is_along,
      is_along ? static_cast<int>(std::bit_floor<uint64_t>(fitting)) : 2 * register_lanes};

  constexpr int64_t kMostParts = 256;
  constexpr int64_t kElementsWorthAThread = 32'768;
  const int64_t least_part =
      target.worth_starting(is_along ? ceil_div(kElementsWorthAThread, rules.length) : kBlockRows);
  const int64_t part = std::max(ceil_div(rules.rows, kMostParts), least_part);
  const int64_t parts = ceil_div(rules.rows, part);

  CpuNodePlan plan = {
      is_along ? "along rows" : "across rows",
      is_along ? fmt::format("vectors count along rows of {}", rules.length)
               : std::string("neighbouring rows interleave, so each lane counts in its own"),
      {{"lanes", std::to_string(schedule.lanes)},
       {"parts", fmt::format("{} of {} rows", parts, part)}}};
  if (parts > 0) {
    // The label's score is read first, from the middle of a row, so rows are asked for early.
    constexpr int64_t kElementsAhead = 2048;
    const int64_t ahead = rules.length * size_of(dtype) > target.l2_bytes / 4
                              ? 0
                              : ceil_div(kElementsAhead, rules.length);
    plan.kernels.push_back(
        {.slots = {rows, labels},
         .params = {{"length", rules.length},
                    {"k", rules.k},
                    {"largest_label", rules.largest_label},
                    {"ahead", ahead}},
         .emit = [schedule](const Frame& frame) { Judge(frame, schedule).emit(); },
         .key = fmt::format("judge {} {} {}", is_wide, is_along, schedule.lanes),
         .scratch_bytes = is_along ? 0 : 3 * kBlockRows * 8,
         .useful_threads = parts});
    plan.kernels[0].cut("row", rules.rows, part, parts);
  }
  plan.kernels.push_back(
      {.slots = {labels, step.store()},
       .params = {{"rows", rules.rows}, {"parts", parts}},
       .emit = [checks = rules.checks](const Frame& frame) { emit_totals(frame, checks); },
       .key = fmt::format("totals {}", rules.checks)});
  plan.workspace_bytes = static_cast<int64_t>(sizeof(FaultWords)) + parts * Tally::kBytes;
  plan.check_faults = rules.fault_check();
  return plan;
}

}  // namespace tiledag::detail
