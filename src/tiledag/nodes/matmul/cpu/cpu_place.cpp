#include <tiledag/nodes/matmul/cpu/cpu_place.h>

namespace tiledag::detail::gemm {

void prefetch_far(const Ir& ir, IrValue address) {
  ir.intrinsic("llvm.prefetch", {address, ir.constant(DType::i32, 0), ir.constant(DType::i32, 2),
                                 ir.constant(DType::i32, 1)});
}

Place::Place(const Ir& ir, const Slot& slot, SlotCursor cursor, std::array<Axis, 2> own)
    : ir_(&ir), slot_(&slot), cursor_(std::move(cursor)), own_(own) {}

Place Place::moved_outer(int axis, IrValue steps) const {
  return {*ir_, *slot_, cursor_.moved(axis, steps), own_};
}

Line Place::line(Axis axis) const { return {*this, axis}; }

bool Place::is_contiguous(size_t operand, Axis axis) const {
  const Operand& tensor = slot_->operands[operand];
  return tensor.storage != Storage::index && tensor.strides[number_of(axis)] == 1;
}

void Place::prefetch(Axis axis, int count) const {
  const int across = number_of(own_[axis == own_[0] ? 1 : 0]);
  for (size_t i = 0; i < slot_->operands.size(); ++i) {
    if (!is_contiguous(i, axis) || slot_->operands[i].strides[across] == 0) continue;
    for (int at = 0; at < count * size_of(slot_->operands[i].dtype); at += kCacheLineBytes)
      prefetch_far(*ir_, ir_->offset(cursor_.address(i), at));
  }
}

std::optional<Place::Runs> Place::runs(const std::array<IrValue, 3>& sizes) const {
  for (size_t i = 0; i < slot_->operands.size(); ++i) {
    const Operand& tensor = slot_->operands[i];
    for (const int along : {1, 0}) {
      const int across = number_of(own_[1 - along]);
      if (!is_contiguous(i, own_[along]) || tensor.strides[across] == 0) continue;
      IrValue before = ir_->binary(LLVMAnd, ir_->address_bits(cursor_.address(i)),
                                   ir_->i64(kCacheLineBytes - 1));
      IrValue bytes = ir_->mul(sizes[static_cast<int>(own_[along])], size_of(tensor.dtype));
      return Runs{ir_->offset(cursor_.address(i), ir_->sub(ir_->i64(0), before)),
                  sizes[static_cast<int>(own_[1 - along])], cursor_.stride(i, across),
                  ir_->add(bytes, before), size_of(tensor.dtype)};
    }
  }
  return std::nullopt;
}

Line::Line(Place start, Axis axis)
    : start_(std::move(start)),
      axis_(start_.number_of(axis)),
      cursor_(start_.cursor_.hoisted(AxisMask{1} << axis_)) {}

IrValue Line::load(IrValue at, int lanes, IrValue left) const {
  if (left == nullptr) return load_few(at, lanes, nullptr);
  const Ir& ir = *start_.ir_;
  Ir::Variable values = {};
  ir.when(
      ir.compare(LLVMIntSGE, left, ir.i64(lanes)),
      [&] { values = ir.variable(load_few(at, lanes, nullptr), "values"); },
      [&] { ir.set(values, load_few(at, lanes, left)); }, Ir::Likelihood::usual);
  return ir.get(values);
}

IrValue Line::load_few(IrValue at, int lanes, IrValue left) const {
  return cursor_.moved(axis_, at).load({axis_, lanes, left});
}

void Line::store(IrValue at, IrValue sums, IrValue left) const {
  cursor_.moved(axis_, at).store({axis_, Ir::lanes_of(sums), left}, {&sums, 1});
}

}  // namespace tiledag::detail::gemm
