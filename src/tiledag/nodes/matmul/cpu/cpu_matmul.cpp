// The matmul node's kernels on a CPU.

#include <memory>

#include <tiledag/base/fail.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/nodes/matmul/cpu/cpu_frame.h>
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
  for (size_t i = 0; i < kWordNames.size(); ++i)
    kernel.numbers.emplace_back(kWordNames[i], plan->words[i]);
  for (int axis = 0; axis < product.outer_rank(); ++axis)
    kernel.numbers.emplace_back(fmt::format("extent{}", axis), product.x.shape[axis]);
  kernel.emit = [plan, emit](const Frame& node) { emit(ProductFrame(node, *plan)); };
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
    slot.shape[slot.rank() - 2] = rows;
    slot.shape[slot.rank() - 1] = columns;
  };
  open(product.x, product.m, product.k);
  open(product.y, product.k, product.n);
  open(product.out, product.m, product.n);
  return product;
}

std::vector<std::pair<std::string, std::string>> details_of(const CpuProductPlan& plan) {
  const CpuProductSchedule& schedule = plan.schedule;
  std::vector<std::pair<std::string, std::string>> details = {
      {"product", fmt::format("{} of M = {}, N = {}, K = {}{}", plan[Word::products], plan[Word::m],
                              plan[Word::n], plan[Word::k] * element_count(plan.product.summed),
                              plan.is_transposed ? ", as the transposed product" : "")},
      {"register tile", fmt::format("{} x {}{}", schedule.tile_rows, schedule.tile_columns,
                                    schedule.pairs ? ", by bf16 dot products" : "")},
      {"unit", fmt::format("{} x {}, in steps of {} along K", plan[Word::unit_rows],
                           plan[Word::unit_columns], plan[Word::block_depth])}};
  if (schedule.path == ProductPath::blocked)
    details.emplace_back("block of y", fmt::format("{} columns", plan[Word::block_columns]));
  details.emplace_back("scratch", fmt::format("{} bytes for each thread", plan.scratch_bytes));
  if (schedule.has_pieces) details.emplace_back("pieces of K", std::to_string(plan[Word::pieces]));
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
      NodeTiles{plan[Word::m], plan[Word::n], plan[Word::unit_rows], plan[Word::unit_columns],
                "Threads share out the tiles of the product, and sum each in register tiles."};
  if (!plan.schedule.has_pieces) return made;

  constexpr int64_t kBytesWorthAThread = 128 << 10;
  CpuNodeKernel total = kernel_of(shared, [](const ProductFrame& frame) { frame.add_pieces(); });
  total.key += " total";
  total.units = plan[Word::products] * plan[Word::m];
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
  for (const int64_t word : plan.words) open.numbers.push_back(std::to_string(word));
  for (int axis = 0; axis < product.outer_rank(); ++axis)
    open.numbers.push_back(reader.text(product.x.shape[axis]));
  const auto number = [&](Word word) -> std::string& {
    return open.numbers[static_cast<size_t>(word)];
  };
  const auto parts = [&](Word whole, Word part) {
    return fmt::format("$_divide_up({}, {})", number(whole), number(part));
  };
  const std::string summed = reader.text(element_count(product.summed));
  number(Word::m) = reader.text(product.m);
  number(Word::n) = reader.text(product.n);
  number(Word::k) = reader.text(product.k);
  number(Word::products) = reader.text(element_count(product.batch));
  number(Word::row_units) = parts(Word::m, Word::unit_rows);
  number(Word::column_units) = parts(Word::n, Word::unit_columns);
  number(Word::depth_blocks) = parts(Word::k, Word::block_depth);
  number(Word::steps) = fmt::format("{} * {}", number(Word::depth_blocks), summed);

  if (plan.schedule.path == ProductPath::blocked) {
    if (reader.is_general) internal_error("a general product is blocked");
    open.refusals.push_back(number(Word::steps) + " == 0");
  } else if (!reader.is_general && product.m != 1) {
    open.refusals.push_back(fmt::format("{} > {}", number(Word::m), number(Word::unit_rows)));
  }
  open.units = fmt::format("{} * {} * {}", number(Word::products), number(Word::row_units),
                           number(Word::column_units));
  // Reading y costs as much as a few more rows.
  constexpr int64_t kMultiplyAddsWorthATask = 400'000;
  open.useful_tasks =
      fmt::format("(int64_t)((4.0 + (double)({})) * (double)({}) / {} * (double)({}))",
                  number(Word::m), reader.text(product.n * product.k), kMultiplyAddsWorthATask,
                  reader.text(element_count(product.batch) * element_count(product.summed)));
  return open;
}

}  // namespace tiledag::detail
