#include <tiledag/codegen/cpu/loops.h>

namespace tiledag::detail {
namespace {

/// Tests after each turn, so it takes at least one.
void turn_until(const char* name, IrInt begin, IrInt end, IrInt stride, const LoopBody& body) {
  const Ir& ir = Ir::current();
  const Ir::Variable next = ir.variable(begin, name);
  ir.repeat(name, [&] {
    const IrInt at = ir.get(next);
    body(at);
    ir.set(next, at + stride);
    return IrInt(ir.get(next)) < end;
  });
}

}  // namespace

void count_to(const char* name, IrInt count, const LoopBody& body) {
  count.is(1) ? body(0) : turn_until(name, 0, count, 1, body);
}

void for_each_in(const char* name, Range range, const LoopBody& body) {
  if (range.count.is(1)) return body(range.first);
  for_range(name, 0, range.count, 1, [&](IrInt done) { body(range.first + done); });
}

void for_range(const char* name, IrInt begin, IrInt end, IrInt stride, const LoopBody& body) {
  Ir::current().when(begin < end, [&] { turn_until(name, begin, end, stride, body); });
}

void for_each_block(const char* name, IrInt extent, IrInt block,
                    const std::function<void(Range)>& body) {
  for_range(name, 0, extent, block,
            [&](IrInt first) { body({first, min(block, extent - first)}); });
}

void cover_overlapping(const char* name, IrInt length, int lanes,
                       const std::function<void(IrInt, IrInt)>& body) {
  const Ir& ir = Ir::current();
  const IrInt last = length - lanes;
  const Ir::Variable next = ir.variable(ir.i64(0), name);
  ir.repeat(name, [&] {
    const IrInt due = ir.get(next);
    body(lanes == 1 ? due : min(due, last), due);
    ir.set(next, due + lanes);
    return due < last;
  });
}

void cover_with_tail(const char* name, IrInt length, int lanes,
                     const std::function<void(IrInt, IrValue)>& body) {
  const IrInt whole = round_down(length, lanes);
  for_range(name, 0, whole, lanes, [&](IrInt at) { body(at, nullptr); });
  if (lanes > 1) Ir::current().when(whole < length, [&] { body(whole, length - whole); });
}

IrInt take_remainder(IrInt& number, IrInt extent) {
  const IrInt remainder = number % extent;
  number = number / extent;
  return remainder;
}

Range Blocks::operator[](IrInt number) const {
  const IrInt first = number * block;
  const IrInt is_last = number + 1 == count;
  return {first, select(is_last, extent - first, block)};
}

Vectors fold_lanes(Vectors vectors,
                   const std::function<Vectors(const Vectors&, const Vectors&)>& join, int lanes) {
  const Ir& ir = Ir::current();
  for (int half = Ir::lanes_of(vectors[0]) / 2; half >= lanes; half /= 2) {
    Vectors high = vectors;
    for (IrValue& vector : high) vector = ir.subvector(vector, half, half);
    for (IrValue& vector : vectors) vector = ir.subvector(vector, 0, half);
    vectors = join(vectors, high);
  }
  return vectors;
}

IrValue sum_of_lanes(IrValue vector, int lanes) {
  const auto add = [](const Vectors& low, const Vectors& high) {
    return Vectors{Ir::current().add(low[0], high[0])};
  };
  return fold_lanes({vector}, add, lanes)[0];
}

IrValue sums_of_vectors(Vectors vectors) {
  const Ir& ir = Ir::current();
  const auto count = static_cast<int>(vectors.size());
  for (IrValue& vector : vectors) vector = sum_of_lanes(vector, count);
  IrValue all = ir.concatenate(vectors);
  for (int half = Ir::lanes_of(all) / 2; half >= count; half /= 2) {
    all = ir.add(ir.shuffle(all, nullptr, half, [](int i) { return 2 * i; }),
                 ir.shuffle(all, nullptr, half, [](int i) { return 2 * i + 1; }));
  }
  return all;
}

}  // namespace tiledag::detail
