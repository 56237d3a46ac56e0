// The CUDA kernels of max pooling, as instances of the templates in this folder's .cuh files.

#include <algorithm>
#include <bit>

#include <tiledag/base/fail.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/nodes/max_pool/layout.h>
#include <tiledag/nodes/max_pool/nodes.h>
#include <tiledag/tiling/gpu/plan_draft.h>

namespace tiledag::detail {
namespace pool {
namespace {

/// How threads divide the places of a slot.
struct ThreadShape {
  SlotAxis lane_axis = kWidth;
  int lanes = 1;
  int abreast = 1;
  int team = 1;

  std::string_view axis_name() const { return lane_axis == kPlanes ? "kPlanes" : "kWidth"; }
};

/// The most lanes that divide the axis, up to 16 bytes of the slot's largest tensor.
ThreadShape vectors_of(const PoolLayout& layout, const Slot& slot) {
  const SlotAxis axis = layout.is_channels_last ? kPlanes : kWidth;
  const Operand* tensor = slot.largest_operand();
  const int most = gpu::kVectorBytes / std::max(tensor != nullptr ? size_of(tensor->dtype) : 4, 2);
  return {axis, static_cast<int>(std::min<int64_t>(most, gpu::power_dividing(slot.shape[axis])))};
}

/// A kernel whose items are the places of `walked`, with the axes as Depth, Height and Width.
CudaNodeKernel pool_kernel(const PoolLayout& layout, const Slot& walked, ThreadShape shape,
                           std::string_view header) {
  constexpr std::string_view kTypes[] = {"Depth", "Height", "Width"};
  CudaNodeKernel kernel;
  kernel.headers = {fmt::format("nodes/max_pool/cuda/{}.cuh", header)};
  kernel.wide_indices = layout.geometry.input_plane() > INT32_MAX;
  for (size_t i = 0; i < 3; ++i) {
    const PoolAxis& axis = layout.geometry.axes[i];
    kernel.add_divisor(std::string(kAxisNames[i]), axis.input);
    kernel.add_divisor(fmt::format("pooled_{}", kAxisNames[i]), axis.output);
    kernel.body +=
        fmt::format("using {} = {};\n", kTypes[i],
                    axis.is_adaptive ? "AdaptiveAxis"
                                     : fmt::format("FixedAxis<{}, {}, {}, {}>", axis.size,
                                                   axis.stride, axis.padding, axis.dilation));
    const int64_t largest = axis.is_adaptive
                                ? axis.input * axis.output
                                : axis.input + axis.padding + std::max(axis.reach(), axis.dilation);
    kernel.wide_indices = kernel.wide_indices || largest > INT32_MAX;
  }

  Dims items = walked.shape;
  items[shape.lane_axis] /= shape.lanes;
  kernel.add_index("items", element_count(items));
  kernel.add_divisor("item_planes", items[kPlanes]);
  kernel.add_divisor("item_layers", items[kDepth]);
  kernel.add_divisor("item_rows", items[kHeight]);
  kernel.add_divisor("item_columns", items[kWidth]);
  const int64_t blocks = ceil_div(element_count(items), kernel.threads / shape.team);
  if (blocks > INT32_MAX)
    fail("{}: {} are too many places for one launch", walked.graph.name, to_string(walked.shape));
  kernel.grid[0] = static_cast<uint32_t>(blocks);
  kernel.wide_indices = kernel.wide_indices || blocks * kernel.threads > INT32_MAX;
  return kernel;
}

/// The windows of a row that a thread can take from whole vectors of x; 1 if there are none.
int run_length(const PoolLayout& layout) {
  constexpr int64_t kMostColumns = 24;
  const PoolAxis& width = layout.width();
  if (layout.is_channels_last || width.is_adaptive || width.output * width.stride > width.input)
    return 1;
  int lanes = static_cast<int>(std::min<int64_t>(4, gpu::power_dividing(width.output)));
  while (lanes > 1 && lanes * width.stride + width.reach() > kMostColumns) lanes /= 2;
  return lanes;
}

/// Threads share a wide window if that makes their loads adjacent, or the GPU would not be full.
void add_team(ThreadShape& shape, const PoolLayout& layout, const GpuTarget& target) {
  constexpr int64_t kNarrowest = 8;
  constexpr int64_t kThreadsOfABlock = 256;
  const int64_t columns = layout.width().most_taps();
  const int64_t items =
      layout.groups * layout.planes / shape.lanes * layout.geometry.output_plane();
  const int64_t wanted = int64_t{target.multiprocessors} * 4 * kThreadsOfABlock / items;
  if (columns < kNarrowest || (layout.is_channels_last && wanted < 2)) return;
  shape.abreast = layout.is_channels_last ? gpu::kLineBytes / gpu::kVectorBytes : 1;
  const int64_t team =
      std::min({std::max<int64_t>(wanted, layout.is_channels_last ? 1 : gpu::kWarp),
                std::max(columns / 4, kNarrowest), kThreadsOfABlock / shape.abreast});
  shape.team = static_cast<int>(std::bit_floor<uint64_t>(team));
  // A team of several warps has its block to itself.
  if (shape.team * shape.abreast > gpu::kWarp) shape.team = kThreadsOfABlock / shape.abreast;
}

std::vector<std::pair<std::string, std::string>> thread_details(const PoolLayout& layout,
                                                                ThreadShape shape) {
  return {{"windows", layout.describe_windows()}, {"lanes", std::to_string(shape.lanes)}};
}

}  // namespace
}  // namespace pool

CudaNodePlan plan_max_pool_on_cuda(const NodeStep& step, const GpuTarget& target) {
  const pool::PoolLayout layout(step, pool::forward_geometry(step.site), 0);
  const std::string_view index = name_of(step.store().graph.inputs.back().dtype);
  CudaNodePlan plan;
  pool::ThreadShape shape = {pool::kWidth, pool::run_length(layout)};
  std::string call;
  if (shape.lanes > 1) {
    plan = {"rows",
            "a thread takes neighbouring windows of a row, and loads their columns as vectors"};
    call = fmt::format("pool_runs<Depth, Height, Width, {}, {}>", index, shape.lanes);
  } else {
    if (layout.is_channels_last) shape = pool::vectors_of(layout, layout.slots[0]);
    pool::add_team(shape, layout, target);
    plan =
        shape.team > 1
            ? CudaNodePlan{"windows", fmt::format("{} threads share each wide window", shape.team)}
        : layout.is_channels_last
            ? CudaNodePlan{"channels",
                           "the channels are adjacent, so a thread takes a vector of them"}
            : CudaNodePlan{"elements",
                           "the rows do not divide into vectors, so a thread takes one window"};
    call = fmt::format("pool_windows<Depth, Height, Width, {}, {}, {}, {}, {}>", index,
                       shape.axis_name(), shape.lanes, shape.abreast, shape.team);
  }
  CudaNodeKernel kernel = pool::pool_kernel(layout, layout.slots[1], shape, "max_pool");
  kernel.slots = {{"x", layout.slots[0]}, {"results", layout.slots[1]}};
  kernel.body += call + "(x, results, params);";
  plan.details = pool::thread_details(layout, shape);
  plan.kernels = {kernel};
  return plan;
}

CudaNodePlan plan_max_pool_grad_on_cuda(const NodeStep& step, const GpuTarget& /*target*/) {
  const pool::PoolLayout layout(step, pool::gradient_geometry(step.site), 2);
  const Slot& index = layout.slots[1];
  const pool::ThreadShape shape = pool::vectors_of(layout, layout.slots[2]);
  CudaNodePlan plan = {layout.is_channels_last ? "channels" : "rows",
                       "a thread adds up the windows over a vector of dx",
                       pool::thread_details(layout, shape)};
  const bool may_stray = !pool::is_in_window(step.site);
  if (may_stray) {
    plan.workspace_bytes = sizeof(uint32_t);
    CudaNodeKernel clear;
    clear.threads = 1;
    clear.body = "*static_cast<u32*>(workspace) = 0;";
    const pool::ThreadShape of_index = pool::vectors_of(layout, index);
    CudaNodeKernel check = pool::pool_kernel(layout, index, of_index, "max_pool_grad");
    check.slots = {{"index", index}};
    check.body += fmt::format(
        "find_strays<Depth, Height, Width, {}, {}>(index, static_cast<u32*>(workspace), params);",
        of_index.axis_name(), of_index.lanes);
    plan.kernels = {clear, check};
  }
  CudaNodeKernel kernel = pool::pool_kernel(layout, layout.slots[2], shape, "max_pool_grad");
  kernel.slots = {{"dout", layout.slots[0]}, {"index", index}, {"dx", layout.slots[2]}};
  kernel.body += fmt::format(
      "gather_gradient<Depth, Height, Width, {}, {}>(dout, index, dx, {}, params);",
      shape.axis_name(), shape.lanes, may_stray ? "*static_cast<u32*>(workspace)" : "false");
  plan.kernels.push_back(kernel);
  return plan;
}

CudaNodePlan plan_max_pool_take_on_cuda(const NodeStep& step, const GpuTarget& /*target*/) {
  const pool::PoolLayout layout(step, pool::forward_geometry(step.site), 2);
  const pool::ThreadShape shape = {layout.is_channels_last ? pool::kPlanes : pool::kWidth};
  CudaNodeKernel kernel = pool::pool_kernel(layout, layout.slots[2], shape, "max_pool_grad");
  kernel.slots = {{"x", layout.slots[0]}, {"index", layout.slots[1]}, {"out", layout.slots[2]}};
  kernel.body += fmt::format("take_at_index<{}>(x, index, out, params);", shape.axis_name());
  return {"elements", "a thread follows one index", {}, {kernel}};
}

}  // namespace tiledag::detail
