#include <tiledag/nodes/matmul/cpu/cpu_lookahead.h>

namespace tiledag::detail::gemm {

Lookahead::Lookahead(const ProductFrame& frame, const Place& place, const RectangleSizes& sizes,
                     IrValue tiles)
    : frame_(frame), runs_(place.runs(sizes)) {
  if (!runs_) return;
  done_ = frame.ir.variable(frame.ir.i64(0), "runs.asked");
  each_tile_ = frame.ceil_div(runs_->count, tiles);
  if (frame.schedule.x_along == Axis::k) walked_ = frame.ir.variable(runs_->first, "run.walked");
}

void Lookahead::begin_tile(IrValue cached) const {
  if (!runs_) return;
  const Ir& ir = frame_.ir;
  IrValue begin = ir.get(done_);
  IrValue end = ir.min(ir.add(begin, each_tile_), runs_->count);
  ir.set(done_, end);
  const auto start_of = [&](IrValue run) {
    return ir.offset(runs_->first, ir.mul(run, runs_->stride));
  };
  if (walked_) {
    ir.set(*walked_, ir.select(ir.compare(LLVMIntSLT, begin, end), start_of(begin), cached));
    begin = ir.add(begin, ir.i64(1));
  }
  frame_.for_range("ahead.run", begin, end, 1, [&](IrValue run) {
    IrValue first = start_of(run);
    frame_.for_range("ahead.line", ir.i64(0), runs_->bytes, kCacheLineBytes,
                     [&](IrValue at) { prefetch_far(ir, ir.offset(first, at)); });
  });
}

void Lookahead::take_turn(IrValue turn) const {
  if (!runs_ || !walked_) return;
  const Ir& ir = frame_.ir;
  const int step = kDepthStep * frame_.schedule.word_depth() * runs_->element_bytes;
  prefetch_far(ir, ir.offset(ir.get(*walked_), ir.mul(turn, step)));
}

SteadyLookahead::SteadyLookahead(const ProductFrame& frame, const Place& place,
                                 const RectangleSizes& sizes, IrValue tiles, IrValue turns_of_tile)
    : ir_(frame.ir), runs_(place.runs(sizes)), turns_of_tile_(turns_of_tile) {
  if (!runs_) return;
  IrValue runs = frame.ceil_div(runs_->count, ir_.i64(2));
  IrValue turns = ir_.mul(runs, frame.ceil_div(runs_->bytes, ir_.i64(kCacheLineBytes)));
  half_ = ir_.mul(runs, runs_->stride);
  spare_turns_ = ir_.variable(ir_.sub(ir_.mul(tiles, turns_of_tile), turns), "ahead.spare");
  runs_left_ = ir_.variable(
      ir_.select(ir_.compare(LLVMIntSGT, turns, ir_.i64(0)), runs, ir_.i64(0)), "ahead.runs");
  run_ = ir_.variable(runs_->first, "ahead.run");
  within_ = ir_.variable(ir_.i64(0), "ahead.within");
  is_at_work_ = ir_.variable(LLVMConstNull(ir_.integer_type(1)), "ahead.works");
}

void SteadyLookahead::begin_tile() const {
  if (!runs_) return;
  ir_.set(spare_turns_, ir_.sub(ir_.get(spare_turns_), turns_of_tile_));
  IrValue is_due = ir_.binary(LLVMAnd, ir_.compare(LLVMIntSLT, ir_.get(spare_turns_), ir_.i64(0)),
                              ir_.compare(LLVMIntSGT, ir_.get(runs_left_), ir_.i64(0)));
  ir_.set(is_at_work_, is_due);
}

void SteadyLookahead::take_turn() const {
  if (!runs_) return;
  ir_.when(ir_.get(is_at_work_), [&] {
    IrValue line = ir_.offset(ir_.get(run_), ir_.get(within_));
    prefetch_far(ir_, line);
    prefetch_far(ir_, ir_.offset(line, half_));
    ir_.set(within_, ir_.add(ir_.get(within_), ir_.i64(kCacheLineBytes)));
    ir_.when(
        ir_.compare(LLVMIntSGE, ir_.get(within_), runs_->bytes),
        [&] {
          ir_.set(within_, ir_.i64(0));
          ir_.set(run_, ir_.offset(ir_.get(run_), runs_->stride));
          ir_.set(runs_left_, ir_.sub(ir_.get(runs_left_), ir_.i64(1)));
          ir_.set(is_at_work_, ir_.compare(LLVMIntSGT, ir_.get(runs_left_), ir_.i64(0)));
        },
        {}, Ir::Likelihood::rare);
  });
}

}  // namespace tiledag::detail::gemm
