#include <tiledag/nodes/max_pool/cpu/cpu_loops.h>

#include <fmt/core.h>

#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail::pool {

PoolLoops::PoolLoops(const Frame& frame, const PoolLayout& layout)
    : frame(frame),
      ir(frame.ir),
      dtype(layout.dtype),
      place_bits(place_bits_of(layout)),
      axes_(layout.geometry.axes),
      index_bits_(bits_of(layout.slots.back().graph.inputs.back().dtype)) {
  for (size_t axis = 0; axis < 3; ++axis) {
    is_unit_[axis] = axes_[axis].is_unit();
    inputs_[axis] = is_unit_[axis] ? ir.i64(1) : frame.number(kAxisNames[axis]);
    outputs_[axis] =
        is_unit_[axis] ? ir.i64(1) : frame.number(fmt::format("pooled_{}", kAxisNames[axis]));
  }
}

IrValue PoolLoops::flat(const Place& place) const {
  return ir.add(ir.mul(ir.add(ir.mul(place[0], input(1)), place[1]), input(2)), place[2]);
}

IrValue PoolLoops::places(IrValue place, int lanes) const {
  return ir.splat(ir.resize(place, place_bits, true), lanes);
}

IrValue PoolLoops::quotient(IrValue a, IrValue b) const {
  return b == ir.i64(1) ? a : ir.binary(LLVMUDiv, a, b);
}

void PoolLoops::for_each(const char* name, Range range,
                         const std::function<void(IrValue)>& body) const {
  if (range.count == ir.i64(1)) return body(range.first);
  ir.when(ir.compare(LLVMIntSGT, range.count, ir.i64(0)), [&] {
    ir.count_to(name, range.count, [&](IrValue done) { body(ir.add(range.first, done)); });
  });
}

Unit PoolLoops::unit(IrValue number) const {
  const auto take = [&](std::string_view name) {
    IrValue blocks = frame.number(fmt::format("{}_blocks", name));
    IrValue size = frame.number(fmt::format("{}_block", name));
    IrValue block = remainder(number, blocks);
    number = quotient(number, blocks);
    IrValue first = ir.mul(block, size);
    IrValue is_last = ir.compare(LLVMIntEQ, ir.add(block, ir.i64(1)), blocks);
    return Range{first,
                 ir.select(is_last, ir.sub(frame.number(fmt::format("{}s", name)), first), size)};
  };
  Unit unit = {};
  unit.columns = take("column");
  unit.rows = take("row");
  unit.depth = is_unit_[0] ? ir.i64(0) : take("layer").first;
  unit.planes = take("plane");
  unit.group = number;
  return unit;
}

Range PoolLoops::window(size_t axis, IrValue o) const {
  const PoolAxis& of = axes_[axis];
  if (is_unit_[axis]) return {ir.i64(0), ir.i64(1)};
  const auto ceiling = [&](IrValue a, IrValue b) {
    return quotient(ir.add(a, ir.sub(b, ir.i64(1))), b);
  };
  if (of.is_adaptive) {
    IrValue first = quotient(ir.mul(o, input(axis)), output(axis));
    IrValue end = ceiling(ir.mul(ir.add(o, ir.i64(1)), input(axis)), output(axis));
    return {first, ir.sub(end, first)};
  }
  IrValue dilation = ir.i64(of.dilation);
  IrValue start = ir.sub(ir.mul(o, of.stride), ir.i64(of.padding));
  IrValue skipped =
      of.padding == 0 ? ir.i64(0) : ceiling(ir.max(ir.sub(ir.i64(0), start), ir.i64(0)), dilation);
  IrValue reached = ir.min(ir.i64(of.size), ceiling(ir.sub(input(axis), start), dilation));
  return {ir.add(start, ir.mul(skipped, of.dilation)), ir.sub(reached, skipped)};
}

Range PoolLoops::covering(size_t axis, IrValue i) const {
  const PoolAxis& of = axes_[axis];
  if (is_unit_[axis]) return {ir.i64(0), ir.i64(1)};
  IrValue first = nullptr;
  IrValue last = nullptr;
  if (of.is_adaptive) {
    first = quotient(ir.mul(i, output(axis)), input(axis));
    last = quotient(ir.sub(ir.mul(ir.add(i, ir.i64(1)), output(axis)), ir.i64(1)), input(axis));
  } else {
    IrValue stride = ir.i64(of.stride);
    first = quotient(ir.max(ir.add(i, ir.i64(of.padding - of.reach() + of.stride - 1)), ir.i64(0)),
                     stride);
    last = ir.min(quotient(ir.add(i, ir.i64(of.padding)), stride), ir.sub(output(axis), ir.i64(1)));
  }
  return {first, ir.add(ir.sub(last, first), ir.i64(1))};
}

void PoolLoops::for_each_tap(size_t axis, Range taps, bool unrolled,
                             const std::function<void(IrValue)>& body) const {
  const auto visit = [&](IrValue tap) {
    body(ir.add(taps.first, ir.mul(tap, axes_[axis].dilation)));
  };
  if (!unrolled) return ir.count_to("tap", taps.count, visit);
  body(taps.first);
  for (int64_t tap = 1; tap < axes_[axis].size; ++tap)
    visit(ir.min(ir.i64(tap), ir.sub(taps.count, ir.i64(1))));
}

void PoolLoops::store_maxima(const SlotCursor& store, Lanes lanes, IrValue values,
                             IrValue places) const {
  store.store(lanes, std::array{values, ir.resize(places, index_bits_, false)});
}

IrValue minus_infinity(const PoolLoops& loops, int lanes) {
  return loops.ir.constant(loops.dtype, lowest_bits(loops.dtype), lanes);
}

RunningMax::RunningMax(const PoolLoops& loops, IrValue first_places)
    : ir_(loops.ir),
      values_(ir_.variable(minus_infinity(loops, Ir::lanes_of(first_places)), "best")),
      places_(ir_.variable(first_places, "place")) {}

void RunningMax::reset(IrValue values, IrValue places) const {
  ir_.set(values_, values);
  ir_.set(places_, places);
}

void RunningMax::take(IrValue mask, IrValue offered, IrValue offered_places) const {
  reset(ir_.select(mask, offered, values()), ir_.select(mask, offered_places, places()));
}

void RunningMax::offer_number(IrValue offered, IrValue places) const {
  take(ir_.compare(LLVMRealOGT, offered, values()), offered, places);
}

void RunningMax::offer(IrValue offered, IrValue places) const {
  take(ir_.binary(LLVMOr, ir_.compare(LLVMRealOGT, offered, values()),
                  ir_.compare(LLVMRealUNO, offered, offered)),
       offered, places);
}

NanWatch::NanWatch(const PoolLoops& loops, int lanes)
    : ir_(loops.ir),
      sum_(ir_.variable(ir_.constant(loops.dtype, format_of(loops.dtype).sign_bit(), lanes),
                        "nan")) {}

void NanWatch::see(std::vector<IrValue> vectors) const {
  for (size_t i = 0; i + 1 < vectors.size(); i += 2)
    vectors.push_back(ir_.binary(LLVMFAdd, vectors[i], vectors[i + 1]));
  ir_.set(sum_, ir_.binary(LLVMFAdd, ir_.get(sum_), vectors.back()));
}

IrValue NanWatch::has_seen() const {
  IrValue sum = ir_.get(sum_);
  return any_lane(ir_, ir_.resize(ir_.compare(LLVMRealUNO, sum, sum), Ir::element_bits(sum), true));
}

}  // namespace tiledag::detail::pool
