// The matmul node's kernels on a CPU.

#include <memory>

#include <tiledag/base/fail.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/nodes/matmul/cpu/product_frame.h>
#include <tiledag/nodes/matmul/matmul_node.h>
#include <tiledag/runtime/cpu/thread_pool.h>
#include <tiledag/runtime/node_plan.h>

namespace tiledag::detail {
namespace gemm {
namespace {

CpuNodeKernel kernel_of(const std::shared_ptr<const CpuProductPlan>& plan,
                        void (*emit)(const ProductFrame&)) {
  const Product& product = plan->product;
  CpuNodeKernel kernel;
  kernel.slots = {product.x, product.y, product.out};
  ProductParams<int64_t> params = plan->params;
  for (const auto& [name, value] : params.all()) kernel.params.emplace_back(name, *value);
  for (int axis = 0; axis < product.outer_rank(); ++axis)
    kernel.params.emplace_back(fmt::format("extent{}", axis), product.x.shape[kFirstOuter + axis]);
  kernel.emit = [plan, emit](const Frame& frame) { emit({frame, plan->schedule}); };
  kernel.key = plan->schedule.key();
  return kernel;
}

CpuNodeKernel multiplying_kernel(const std::shared_ptr<const CpuProductPlan>& plan) {
  constexpr void (*kEmitters[])(const ProductFrame&) = {emit_blocked, emit_streamed, emit_dots};
  CpuNodeKernel kernel = kernel_of(plan, kEmitters[static_cast<int>(plan->schedule.path)]);
  kernel.units = plan->units();
  kernel.scratch_bytes = plan->scratch_bytes;
  kernel.useful_threads = plan->useful_threads;
  return kernel;
}

/// A general kernel is planned for few rows, since only their paths can add up no terms.
Product example_product(Product product, const ProbeReader& reader) {
  constexpr int64_t kGeneralRows = 8;
  constexpr int64_t kGeneralExtent = 256;
  const auto example = [&](int64_t& extent, int64_t general) {
    extent = reader.is_general && extent != 1 ? general : reader.example(extent);
  };
  example(product.m, kGeneralRows);
  example(product.n, kGeneralExtent);
  example(product.k, kGeneralExtent);
  for (int64_t& extent : product.batch) extent = reader.example(extent);
  for (int64_t& extent : product.summed) extent = reader.example(extent);
  const auto open = [&](Slot& slot, int64_t rows, int64_t columns) {
    slot = reader.example_slot(slot);
    slot.shape[0] = rows;
    slot.shape[1] = columns;
  };
  open(product.x, product.m, product.k);
  open(product.y, product.n, product.k);
  open(product.out, product.m, product.n);
  return product;
}

std::vector<std::pair<std::string, std::string>> details_of(const CpuProductPlan& plan) {
  const CpuProductSchedule& schedule = plan.schedule;
  std::vector<std::pair<std::string, std::string>> details = {
      {"product", fmt::format("{} of M = {}, N = {}, K = {}{}", plan.params.products, plan.params.m,
                              plan.params.n, plan.params.k * element_count(plan.product.summed),
                              plan.is_transposed ? ", as the transposed product" : "")},
      {"register tile", fmt::format("{} x {}{}", schedule.tile_rows, schedule.tile_columns,
                                    schedule.pairs ? ", by bf16 dot products" : "")},
      {"unit", fmt::format("{} x {}, in blocks of {} along K", plan.params.unit_rows,
                           plan.params.unit_columns, plan.params.block_depth)}};
  if (schedule.path == ProductPath::blocked)
    details.emplace_back("block of y", fmt::format("{} columns", plan.params.block_columns));
  details.emplace_back("scratch", fmt::format("{} bytes for each thread", plan.scratch_bytes));
  if (schedule.has_pieces) details.emplace_back("pieces of K", std::to_string(plan.params.pieces));
  return details;
}

}  // namespace
}  // namespace gemm

CpuNodePlan plan_matmul_on_cpu(const NodeStep& step, const CpuTarget& target) {
  using namespace gemm;
  const auto shared = std::make_shared<const CpuProductPlan>(
      plan_cpu_product(product_of(step), target, thread_count()));
  const CpuProductPlan& plan = *shared;
  const CpuNodeKernel multiply = multiplying_kernel(shared);
  CpuNodePlan made = {plan.name, plan.reason, details_of(plan), {multiply}, plan.workspace_bytes};
  made.tiles =
      NodeTiles{plan.params.m, plan.params.n, plan.params.unit_rows, plan.params.unit_columns,
                "Threads share out the tiles of the product, and sum each in register tiles."};
  if (!plan.schedule.has_pieces) return made;

  constexpr int64_t kBytesWorthAThread = 128 << 10;
  CpuNodeKernel total = kernel_of(shared, [](const ProductFrame& frame) { frame.add_pieces(); });
  total.key += " total";
  total.units = plan.params.products * plan.params.m;
  total.useful_threads = std::min(ceil_div(plan.workspace_bytes, kBytesWorthAThread), total.units);
  made.kernels.push_back(std::move(total));
  return made;
}

OpenCpuKernel open_matmul_on_cpu(const NodeStep& probe, const ProbeReader& reader,
                                 const CpuTarget& target) {
  using namespace gemm;
  Product product = gemm::product_of(probe);
  const auto shared = std::make_shared<const CpuProductPlan>(
      plan_open_cpu_product(example_product(product, reader), target));
  const CpuProductPlan& plan = *shared;
  if (plan.is_transposed) product = product.transposed();
  OpenCpuKernel open = {plan.name, multiplying_kernel(shared), {product.x, product.y, product.out}};

  // Units, blocks and buffers keep the example's sizes. Only their counts follow the call.
  ProductParams<std::string> text;
  const auto texts = text.all();
  for (size_t i = 0; i < texts.size(); ++i)
    *texts[i].second = std::to_string(open.kernel.params[i].second);
  const auto parts = [](const std::string& whole, const std::string& part) {
    return fmt::format("$_divide_up({}, {})", whole, part);
  };
  const std::string summed = reader.text(element_count(product.summed));
  text.m = reader.text(product.m);
  text.n = reader.text(product.n);
  text.k = reader.text(product.k);
  text.products = reader.text(element_count(product.batch));
  text.row_units = parts(text.m, text.unit_rows);
  text.column_units = parts(text.n, text.unit_columns);
  text.depth_blocks = parts(text.k, text.block_depth);
  text.blocks = fmt::format("{} * {}", text.depth_blocks, summed);
  for (const auto& [name, param] : texts) open.params.push_back(*param);
  for (int axis = 0; axis < product.outer_rank(); ++axis)
    open.params.push_back(reader.text(product.x.shape[kFirstOuter + axis]));

  if (plan.schedule.path == ProductPath::blocked) {
    if (reader.is_general) internal_error("a general product is blocked");
    open.refusals.push_back(text.blocks + " == 0");
  } else if (!reader.is_general && product.m != 1) {
    open.refusals.push_back(fmt::format("{} > {}", text.m, text.unit_rows));
  }
  open.units = fmt::format("{} * {} * {}", text.products, text.row_units, text.column_units);
  // Reading y costs as much as a few more rows.
  constexpr int64_t kMultiplyAddsWorthATask = 400'000;
  open.useful_tasks =
      fmt::format("(int64_t)((4.0 + (double)({})) * (double)({}) / {} * (double)({}))", text.m,
                  reader.text(product.n * product.k), kMultiplyAddsWorthATask,
                  reader.text(element_count(product.batch) * element_count(product.summed)));
  return open;
}

}  // namespace tiledag::detail
