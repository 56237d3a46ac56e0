// The matmul node's kernels on a CPU.

#include <memory>

#include <tiledag/dag/fail.h>
#include <tiledag/dag/layout.h>
#include <tiledag/ops/matmul/cpu_paths.h>
#include <tiledag/ops/matmul/matmul_node.h>
#include <tiledag/runtime/cpu/thread_pool.h>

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
  kernel.emit = [plan, emit](const NodeFrame& node) { emit(ProductFrame(node, *plan)); };
  kernel.key = plan->schedule.key();
  return kernel;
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

CpuNodePlan plan_matmul_on_cpu(const NodeStep& step, const CpuTarget& target,
                               const Overrides& overrides) {
  using namespace gemm;
  const auto shared = std::make_shared<const CpuProductPlan>(plan_cpu_product(
      product_of(step), overrides.tiles_for != nullptr ? *overrides.tiles_for : target,
      thread_count(), overrides.as_if_huge));
  const CpuProductPlan& plan = *shared;
  constexpr void (*kEmitters[])(const ProductFrame&) = {emit_blocked, emit_streamed, emit_dots};
  CpuNodeKernel multiply = kernel_of(shared, kEmitters[static_cast<int>(plan.schedule.path)]);
  multiply.units = plan.units();
  multiply.scratch_bytes = plan.scratch_bytes;
  multiply.useful_threads = plan.useful_threads;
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

}  // namespace tiledag::detail
