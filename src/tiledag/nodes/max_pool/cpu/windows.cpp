#include <tiledag/nodes/max_pool/cpu/windows.h>

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include <tiledag/dag/numbers/element.h>
#include <tiledag/tiling/cpu/cpu_planner.h>

namespace tiledag::detail::pool {
namespace {

double bytes_of(const PoolLayout& layout) {
  double bytes = 0;
  for (const Slot& slot : layout.slots) bytes += static_cast<double>(slot.bytes_moved());
  return bytes;
}

int place_bits_of(const PoolLayout& layout) {
  return layout.dtype == DType::f64 || layout.geometry.input_plane() > INT32_MAX ? 64 : 32;
}

}  // namespace

CpuNodeKernel new_kernel(const PoolLayout& layout, double cycles, const CpuTarget& target) {
  CpuNodeKernel kernel;
  kernel.slots = layout.slots;
  kernel.key = fmt::format("{}-bit places", place_bits_of(layout));
  for (size_t i = 0; i < 3; ++i) {
    const PoolAxis& axis = layout.geometry.axes[i];
    kernel.params.emplace_back(kAxisNames[i], axis.input);
    kernel.params.emplace_back(fmt::format("pooled_{}", kAxisNames[i]), axis.output);
    kernel.key += axis.is_unit()     ? " unit"
                  : axis.is_adaptive ? " adaptive"
                                     : fmt::format(" {},{},{},{}", axis.size, axis.stride,
                                                   axis.padding, axis.dilation);
  }
  kernel.useful_threads = useful_threads(cycles, bytes_of(layout), target);
  return kernel;
}

void cut_into_units(CpuNodeKernel& kernel, UnitBlocks blocks) {
  const Dims& shape = kernel.slots.back().shape;
  kernel.units = shape[kGroups];
  const auto cut = [&](const std::string& axis, int64_t extent, int64_t block) {
    kernel.cut(axis, extent, block, std::max<int64_t>(extent / block, 1));
  };
  cut("plane", shape[kPlanes], blocks.planes);
  cut("layer", shape[kDepth], 1);
  cut("row", shape[kHeight], blocks.rows);
  cut("column", shape[kWidth], blocks.columns);
}

int lanes_for(int most, int64_t extent, const Slot& store) {
  const int64_t limit = store.is_in_place() ? extent & -extent : extent;
  return static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(most, limit)));
}

bool should_stream(const PoolLayout& layout, const Slot& store, SlotAxis axis,
                   const CpuTarget& target) {
  // A line that is written in parts, far apart in time, costs more than it saves.
  const auto fills_lines = [&](const Operand& output) {
    const int64_t run = store.shape[axis];
    return output.strides[axis] == 1 && run * size_of(output.dtype) % kCacheLineBytes == 0;
  };
  const auto outputs = std::span(store.operands).subspan(store.input_count);
  return target.is_x86() && !store.is_in_place() && std::ranges::all_of(outputs, fills_lines) &&
         bytes_of(layout) > static_cast<double>(target.last_level_bytes) / 2;
}

bool is_unrolled(const Geometry& geometry) {
  constexpr double kMostTaps = 27;
  double taps = 1;
  for (const PoolAxis& axis : geometry.axes) taps *= static_cast<double>(axis.size);
  return taps <= kMostTaps && std::ranges::none_of(geometry.axes, &PoolAxis::is_adaptive);
}

PoolLoops::PoolLoops(const Frame& frame, const PoolLayout& layout)
    : frame(frame),
      ir(frame.ir),
      dtype(layout.dtype),
      place_bits(place_bits_of(layout)),
      axes_(layout.geometry.axes),
      index_bits_(bits_of(layout.slots.back().graph.inputs.back().dtype)) {
  for (size_t axis = 0; axis < 3; ++axis) {
    const bool is_unit = axes_[axis].is_unit();
    inputs_[axis] = is_unit ? 1 : frame.param(kAxisNames[axis]);
    outputs_[axis] = is_unit ? 1 : frame.param(fmt::format("pooled_{}", kAxisNames[axis]));
  }
}

void PoolLoops::for_each_unit(const std::function<void(const Unit&)>& body) const {
  frame.for_each_unit([&](IrInt number) {
    IrInt rest = number;
    const Range columns = frame.take_block(rest, "column");
    const Range rows = frame.take_block(rest, "row");
    const IrInt depth = axes_[0].is_unit() ? 0 : frame.take_block(rest, "layer").first;
    const Range planes = frame.take_block(rest, "plane");
    body({number, rest, planes, depth, rows, columns});
  });
}

Range PoolLoops::window(size_t axis, IrInt o) const {
  const PoolAxis& of = axes_[axis];
  if (of.is_unit()) return {0, 1};
  if (of.is_adaptive) {
    const IrInt first = o * input(axis) / output(axis);
    return {first, ceil_div((o + 1) * input(axis), output(axis)) - first};
  }
  const IrInt start = o * of.stride - of.padding;
  const IrInt skipped = of.padding == 0 ? 0 : ceil_div(max(-start, 0), of.dilation);
  const IrInt reached = min(of.size, ceil_div(input(axis) - start, of.dilation));
  return {start + skipped * of.dilation, reached - skipped};
}

Range PoolLoops::covering(size_t axis, IrInt i) const {
  const PoolAxis& of = axes_[axis];
  if (of.is_unit()) return {0, 1};
  if (of.is_adaptive) {
    const IrInt first = i * output(axis) / input(axis);
    return {first, ((i + 1) * output(axis) - 1) / input(axis) - first + 1};
  }
  const IrInt first = max(i + (of.padding - of.reach() + of.stride - 1), 0) / of.stride;
  return {first, min((i + of.padding) / of.stride, output(axis) - 1) - first + 1};
}

void PoolLoops::for_each_tap(size_t axis, Range taps, bool unrolled, const LoopBody& body) const {
  const auto visit = [&](IrInt tap) { body(taps.first + tap * axes_[axis].dilation); };
  if (!unrolled) return count_to("tap", taps.count, visit);
  body(taps.first);
  for (int64_t tap = 1; tap < axes_[axis].size; ++tap) visit(min(tap, taps.count - 1));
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
    vectors.push_back(ir_.add(vectors[i], vectors[i + 1]));
  ir_.add_to(sum_, vectors.back());
}

IrValue NanWatch::has_seen() const {
  IrValue sum = ir_.get(sum_);
  return any_lane(ir_, ir_.resize(ir_.compare(LLVMRealUNO, sum, sum), Ir::element_bits(sum), true));
}

}  // namespace tiledag::detail::pool
