#include <tiledag/nodes/max_pool/cpu/kernel.h>

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include <tiledag/tiling/cpu/cpu_planner.h>

namespace tiledag::detail::pool {
namespace {

double bytes_of(const PoolLayout& layout) {
  double bytes = 0;
  for (const Slot& slot : layout.slots) bytes += static_cast<double>(slot.bytes_moved());
  return bytes;
}

}  // namespace

int place_bits_of(const PoolLayout& layout) {
  return layout.dtype == DType::f64 || layout.geometry.input_plane() > INT32_MAX ? 64 : 32;
}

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

}  // namespace tiledag::detail::pool
