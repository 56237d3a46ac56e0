// accuracy on the CPU. One kernel judges parts of the rows, and leaves a tally for each part in the
// workspace. A second adds those up, and stores the results unless a label was refused.

#include <algorithm>
#include <bit>

#include <tiledag/base/fail.h>
#include <tiledag/codegen/cpu/frame.h>
#include <tiledag/codegen/cpu/loops.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/nodes/accuracy/node.h>

namespace tiledag::detail {
namespace ranking {
namespace {

constexpr int64_t kNoRow = INT64_MAX;
/// A part's correct rows, and its first row with a bad label.
constexpr int64_t kTallyBytes = 16;
/// The rows whose labels, targets and counts are kept in scratch memory, 8 bytes each.
constexpr int64_t kBlockRows = 512;

IrValue tally_of(const Frame& frame, IrValue part) {
  const Ir& ir = frame.ir;
  return ir.offset(frame.workspace(),
                   ir.add(ir.mul(part, kTallyBytes), ir.i64(sizeof(FaultWords))));
}

struct JudgeSchedule {
  DType dtype;
  DType place_dtype;
  bool is_along;
  int lanes;
};

class Judge {
 public:
  Judge(const Frame& frame, const JudgeSchedule& schedule)
      : frame_(frame),
        ir_(frame.ir),
        schedule_(schedule),
        bits_(bits_of(schedule.place_dtype)),
        formula_(counting_formula(schedule.dtype, schedule.place_dtype)),
        length_(frame.number("length")),
        k_(frame.number("k")),
        largest_label_(frame.number("largest_label")),
        correct_(ir_.variable(ir_.i64(0), "correct")),
        bad_row_(ir_.variable(ir_.i64(kNoRow), "bad_row")) {}

  void emit() const {
    frame_.for_each_unit([&](IrValue part) {
      IrValue first = ir_.mul(part, frame_.number("part"));
      IrValue rows = ir_.min(frame_.number("part"), ir_.sub(frame_.number("rows"), first));
      ir_.set(correct_, ir_.i64(0));
      ir_.set(bad_row_, ir_.i64(kNoRow));
      if (schedule_.is_along) {
        ir_.count_to("row", rows, [&](IrValue row) { judge_row(ir_.add(first, row)); });
      } else {
        step_past(ir_, "block", rows, kBlockRows, [&](IrValue row) {
          judge_block(ir_.add(first, row), ir_.min(ir_.sub(rows, row), ir_.i64(kBlockRows)));
        });
      }
      ir_.store(ir_.get(correct_), tally_of(frame_, part));
      ir_.store(ir_.get(bad_row_), ir_.offset(tally_of(frame_, part), 8));
    });
  }

 private:
  struct Label {
    IrValue is_valid;
    IrValue place;  ///< 0 for a bad label, so that nothing outside the row is read
    IrValue target;
  };

  IrValue is_valid(IrValue label) const { return ir_.compare(LLVMIntULE, label, largest_label_); }
  IrValue label_value(IrValue row) const { return frame_.slot(kLabel).moved(0, row).load(); }

  Label label_of(IrValue row) const {
    IrValue label = label_value(row);
    IrValue valid = is_valid(label);
    IrValue place = ir_.select(valid, label, ir_.i64(0));
    IrValue target =
        is_float(schedule_.dtype) ? frame_.slot(kRows).moved(0, row).moved(1, place).load() : label;
    return {valid, ir_.resize(place, bits_, true), target};
  }

  void tally(IrValue row, IrValue valid, IrValue count) const {
    count = ir_.resize(count, 64, true);
    IrValue passes = is_float(schedule_.dtype) ? ir_.compare(LLVMIntSLT, count, k_)
                                               : ir_.compare(LLVMIntNE, count, ir_.i64(0));
    ir_.set(correct_,
            ir_.add(ir_.get(correct_), ir_.resize(ir_.binary(LLVMAnd, valid, passes), 64, false)));
    ir_.set(bad_row_, ir_.min(ir_.get(bad_row_), ir_.select(valid, ir_.i64(kNoRow), row)));
  }

  IrValue counts(int lanes, const std::vector<IrValue>& inputs) const {
    return frame_.compute(formula_, lanes, inputs)[0];
  }

  void judge_row(IrValue row) const {
    const int lanes = schedule_.lanes;
    const Label label = label_of(row);
    const SlotCursor first = frame_.slot(kRows).moved(0, row).hoisted(0b10);
    const SlotCursor ahead = frame_.slot(kRows).moved(0, ir_.add(row, frame_.number("ahead")));
    const auto spread = [&](IrValue place) {
      return ir_.splat(ir_.resize(place, bits_, true), lanes);
    };
    const auto places_at = [&](IrValue at) {
      return ir_.add(spread(at), ir_.lane_numbers(bits_, lanes));
    };
    const auto counts_at = [&](IrValue at) {
      for (int lane = 0; lane < lanes; lane += kCacheLineBytes / 4)
        ahead.moved(1, at).moved(1, lane).prefetch(1);
      return counts(
          lanes, {first.moved(1, at).load({1, lanes}), label.target, places_at(at), label.place});
    };
    IrValue none = ir_.constant(schedule_.place_dtype, 0, lanes);
    const Ir::Variable count = ir_.variable(none, "count");
    IrValue covered = ir_.binary(LLVMAnd, length_, ir_.i64(-lanes));
    step_past(ir_, "place", covered, lanes,
              [&](IrValue at) { ir_.set(count, ir_.add(ir_.get(count), counts_at(at))); });
    ir_.when(ir_.compare(LLVMIntNE, covered, length_), [&] {
      IrValue at = ir_.sub(length_, ir_.i64(lanes));
      IrValue is_new = ir_.compare(LLVMIntSGE, places_at(at), spread(covered));
      ir_.set(count, ir_.add(ir_.get(count), ir_.select(is_new, counts_at(at), none)));
    });
    IrValue total = ir_.get(count);
    for (int half = lanes / 2; half > 0; half /= 2)
      total = ir_.add(ir_.subvector(total, 0, half), ir_.subvector(total, half, half));
    tally(row, label.is_valid, total);
  }

  void judge_block(IrValue first, IrValue rows) const {
    enum Array : uint8_t { places, targets, totals };
    const auto dtype_of = [&](Array array) {
      return array == targets ? schedule_.dtype : schedule_.place_dtype;
    };
    const auto address = [&](Array array, IrValue row) {
      return ir_.offset(ir_.offset(ir_.parameter(Ir::scratch), array * kBlockRows * 8),
                        ir_.mul(row, size_of(dtype_of(array))));
    };
    const auto read = [&](Array array, IrValue row, int lanes) {
      return ir_.load(ir_.type_of(dtype_of(array), lanes), address(array, row));
    };
    ir_.count_to("label", rows, [&](IrValue row) {
      const Label label = label_of(ir_.add(first, row));
      ir_.store(label.place, address(places, row));
      ir_.store(label.target, address(targets, row));
      ir_.store(ir_.constant(schedule_.place_dtype, 0), address(totals, row));
    });
    ir_.count_to("place", length_, [&](IrValue place) {
      const SlotCursor column = frame_.slot(kRows).moved(0, first).moved(1, place).hoisted(0b01);
      const SlotCursor ahead = frame_.slot(kRows).moved(0, first).moved(1, place).moved(1, 2);
      cover_run(ir_, rows, schedule_.lanes, false, [&](IrValue row, int lanes) {
        ahead.moved(0, row).prefetch(0);
        IrValue more =
            counts(lanes, {column.moved(0, row).load({0, lanes}), read(targets, row, lanes),
                           ir_.resize(place, bits_, true), read(places, row, lanes)});
        ir_.store(ir_.add(read(totals, row, lanes), more), address(totals, row));
      });
    });
    ir_.count_to("verdict", rows, [&](IrValue row) {
      IrValue number = ir_.add(first, row);
      tally(number, is_valid(label_value(number)), read(totals, row, 1));
    });
  }

  const Frame& frame_;
  const Ir& ir_;
  JudgeSchedule schedule_;
  int bits_;
  FlatGraph formula_;
  IrValue length_;
  IrValue k_;
  IrValue largest_label_;
  Ir::Variable correct_;
  Ir::Variable bad_row_;
};

/// Its slots are the labels and the store.
void emit_totals(const Frame& frame, bool checks) {
  const Ir& ir = frame.ir;
  const Ir::Variable correct = ir.variable(ir.i64(0), "correct");
  const Ir::Variable bad_row = ir.variable(ir.i64(kNoRow), "bad_row");
  ir.when(ir.compare(LLVMIntNE, frame.number("parts"), ir.i64(0)), [&] {
    ir.count_to("part", frame.number("parts"), [&](IrValue part) {
      const auto word = [&](int byte) {
        return ir.load(ir.integer_type(64), ir.offset(tally_of(frame, part), byte));
      };
      ir.set(correct, ir.add(ir.get(correct), word(0)));
      ir.set(bad_row, ir.min(ir.get(bad_row), word(8)));
    });
  });
  const auto store_results = [&] {
    const IrValue results[] = {ir.resize(ir.get(correct), 32, true),
                               ir.resize(frame.number("rows"), 32, true)};
    frame.slot(1).store({}, results);
    ir.store(ir.i64(-1), frame.workspace());
  };
  if (!checks) return store_results();
  ir.when(ir.compare(LLVMIntEQ, ir.get(bad_row), ir.i64(kNoRow)), store_results, [&] {
    ir.store(ir.get(bad_row), frame.workspace());
    ir.store(frame.slot(0).moved(0, ir.get(bad_row)).load(), ir.offset(frame.workspace(), 8));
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
         .numbers = {{"rows", rules.rows},
                     {"length", rules.length},
                     {"k", rules.k},
                     {"largest_label", rules.largest_label},
                     {"part", part},
                     {"ahead", ahead}},
         .emit = [schedule](const Frame& frame) { Judge(frame, schedule).emit(); },
         .key = fmt::format("judge {} {} {}", is_wide, is_along, schedule.lanes),
         .units = parts,
         .scratch_bytes = is_along ? 0 : 3 * kBlockRows * 8,
         .useful_threads = parts});
  }
  plan.kernels.push_back(
      {.slots = {labels, step.store()},
       .numbers = {{"rows", rules.rows}, {"parts", parts}},
       .emit = [checks = rules.checks](const Frame& frame) { emit_totals(frame, checks); },
       .key = fmt::format("totals {}", rules.checks)});
  plan.workspace_bytes = static_cast<int64_t>(sizeof(FaultWords)) + parts * kTallyBytes;
  plan.check_faults = rules.fault_check();
  return plan;
}

CpuNodePlan plan_accuracy_from_topk_on_cpu(const NodeStep& step, const CpuTarget& target) {
  return plan_accuracy_on_cpu(step, target);
}

}  // namespace tiledag::detail
