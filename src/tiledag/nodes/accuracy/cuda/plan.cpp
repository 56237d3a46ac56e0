#include <algorithm>

#include <tiledag/base/fail.h>
#include <tiledag/codegen/cuda/row_teams.h>
#include <tiledag/nodes/accuracy/node.h>

namespace tiledag::detail {

CudaNodePlan plan_accuracy_on_cuda(const NodeStep& step, const GpuTarget& target) {
  using namespace ranking;
  const Rules rules(step.site);
  const Slot& rows = step.loads[kRows];
  const DType dtype = step.site.dtypes[kRows];
  const DType place_dtype = rules.length > INT32_MAX ? DType::i64 : DType::i32;
  gpu::RowTeams teams(rules.rows == 0 || lies_along_rows(rows), {&rows});
  teams.share(8, 512);
  const int64_t blocks = teams.blocks_for(teams.teams_among_neighbours());
  const int64_t tallies =
      std::min<int64_t>(blocks, target.worth_starting(32) * target.multiprocessors);

  CudaNodeKernel common;
  common.formulas = {counting_formula(dtype, place_dtype)};
  teams.declare_in(common);
  common.preamble += fmt::format(
      "using Element = {};\nusing Place = {};\nconstexpr bool kHasScores = {}, kChecks = {};\n",
      name_of(dtype), name_of(place_dtype), rules.has_scores, rules.checks);
  common.headers.emplace_back("nodes/accuracy/cuda/accuracy.cuh");
  common.add_index("k", rules.k);
  common.add_index("blocks", blocks);
  common.add_index("tallies", tallies);
  common.slots = {{"labels", step.loads[kLabel].regrouped({Dims{0}})}};

  CudaNodePlan plan = {teams.is_along ? "along rows" : "across rows",
                       "teams count in the rows, and one block adds up their blocks' tallies",
                       {{"teams", teams.describe()}}};
  if (tallies > 0) {
    CudaNodeKernel& judge = plan.kernels.emplace_back(common);
    judge.slots.emplace_back("rows", rows);
    judge.body = "judge_rows(rows, labels, params, workspace);";
    judge.grid[0] = static_cast<uint32_t>(tallies);
  }
  CudaNodeKernel& totals = plan.kernels.emplace_back(common);
  totals.slots.emplace_back("results", step.store());
  totals.body = "add_up(labels, results, params, workspace);";
  constexpr int64_t kTallyBytes = 8;
  plan.workspace_bytes = static_cast<int64_t>(sizeof(FaultWords)) + tallies * kTallyBytes;
  plan.check_faults = rules.fault_check();
  return plan;
}

}  // namespace tiledag::detail
