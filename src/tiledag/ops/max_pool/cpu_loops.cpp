#include <tiledag/ops/max_pool/cpu_loops.h>

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include <tiledag/dag/element.h>
#include <tiledag/tiling/cpu/cpu_planner.h>

namespace tiledag::detail::pool {
namespace {

constexpr std::string_view kExtentNames[] = {"depth", "height", "width"};

int place_bits_of(const PoolLayout& layout) {
  return layout.dtype == DType::f64 || layout.geometry.input_plane() > INT32_MAX ? 64 : 32;
}

double bytes_of(const PoolLayout& layout) {
  double bytes = 0;
  for (const Slot& slot : layout.slots) bytes += static_cast<double>(slot.bytes_moved());
  return bytes;
}

}  // namespace

PoolLoops::PoolLoops(const NodeFrame& frame, const PoolLayout& layout)
    : frame(frame),
      ir(frame.ir),
      dtype(layout.dtype),
      place_bits(place_bits_of(layout)),
      axes_(layout.geometry.axes),
      index_bits_(bits_of(layout.slots.back().graph.inputs.back().dtype)) {
  for (size_t axis = 0; axis < 3; ++axis) {
    is_unit_[axis] = axes_[axis].is_unit();
    inputs_[axis] = is_unit_[axis] ? ir.i64(1) : frame.number(kExtentNames[axis]);
    outputs_[axis] =
        is_unit_[axis] ? ir.i64(1) : frame.number(fmt::format("pooled_{}", kExtentNames[axis]));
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
  unit.depth = is_unit_[0] ? ir.i64(0) : take("slice").first;
  unit.planes = take("plane");
  unit.group = number;
  return unit;
}

IrTaps PoolLoops::window(size_t axis, IrValue o) const {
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

void PoolLoops::for_each_tap(size_t axis, IrTaps taps, bool unrolled,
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

IrValue compare_floats(const Ir& ir, LLVMRealPredicate predicate, IrValue a, IrValue b) {
  return LLVMBuildFCmp(ir.builder(), predicate, a, b, "");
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
  take(compare_floats(ir_, LLVMRealOGT, offered, values()), offered, places);
}

void RunningMax::offer(IrValue offered, IrValue places) const {
  take(ir_.binary(LLVMOr, compare_floats(ir_, LLVMRealOGT, offered, values()),
                  compare_floats(ir_, LLVMRealUNO, offered, offered)),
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
  return any_lane(
      ir_, ir_.resize(compare_floats(ir_, LLVMRealUNO, sum, sum), Ir::element_bits(sum), true));
}

CpuNodeKernel new_kernel(const PoolLayout& layout, double cycles, const Overrides& overrides) {
  CpuNodeKernel kernel;
  kernel.slots = layout.slots;
  kernel.key = fmt::format("{}-bit places", place_bits_of(layout));
  for (size_t i = 0; i < 3; ++i) {
    const PoolAxis& axis = layout.geometry.axes[i];
    kernel.numbers.emplace_back(kExtentNames[i], axis.input);
    kernel.numbers.emplace_back(fmt::format("pooled_{}", kExtentNames[i]), axis.output);
    kernel.key += axis.is_unit()     ? " unit"
                  : axis.is_adaptive ? " adaptive"
                                     : fmt::format(" {},{},{},{}", axis.size, axis.stride,
                                                   axis.padding, axis.dilation);
  }
  kernel.useful_threads = useful_threads(cycles, bytes_of(layout), overrides);
  return kernel;
}

void cut_into_units(CpuNodeKernel& kernel, UnitBlocks blocks) {
  const Dims& shape = kernel.slots.back().shape;
  kernel.units = shape[kGroups];
  const auto cut = [&](std::string_view name, int64_t extent, int64_t block) {
    const int64_t count = std::max<int64_t>(extent / block, 1);
    kernel.numbers.emplace_back(fmt::format("{}s", name), extent);
    kernel.numbers.emplace_back(fmt::format("{}_block", name), block);
    kernel.numbers.emplace_back(fmt::format("{}_blocks", name), count);
    kernel.units *= count;
  };
  cut("plane", shape[kPlanes], blocks.planes);
  cut("slice", shape[kDepth], 1);
  cut("row", shape[kHeight], blocks.rows);
  cut("column", shape[kWidth], blocks.columns);
}

int lanes_for(int most, int64_t extent, const Slot& store) {
  const int64_t limit = store.is_in_place() ? extent & -extent : extent;
  return static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(most, limit)));
}

bool should_stream(const PoolLayout& layout, const Slot& store, SlotAxis axis,
                   const CpuTarget& target, const Overrides& overrides) {
  // A line that is written in parts, far apart in time, costs more than it saves.
  const auto fills_lines = [&](const Operand& output) {
    const int64_t run = store.shape[axis];
    return output.strides[axis] == 1 && run * size_of(output.dtype) % kCacheLineBytes == 0;
  };
  const auto outputs = std::span(store.operands).subspan(store.input_count);
  return target.is_x86() && !store.is_in_place() && std::ranges::all_of(outputs, fills_lines) &&
         (overrides.as_if_huge ||
          bytes_of(layout) > static_cast<double>(target.last_level_bytes) / 2);
}

bool is_unrolled(const Geometry& geometry) {
  constexpr double kMostTaps = 27;
  double taps = 1;
  for (const PoolAxis& axis : geometry.axes) taps *= static_cast<double>(axis.size);
  return taps <= kMostTaps && std::ranges::none_of(geometry.axes, &PoolAxis::is_adaptive);
}

}  // namespace tiledag::detail::pool
