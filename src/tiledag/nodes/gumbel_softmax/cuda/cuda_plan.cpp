#include <algorithm>
#include <bit>
#include <cmath>

#include <tiledag/base/fail.h>
#include <tiledag/codegen/cuda/expression.h>
#include <tiledag/codegen/cuda/row_teams.h>
#include <tiledag/dag/math/functions.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/nodes/gumbel_softmax/node.h>
#include <tiledag/nodes/gumbel_softmax/rows.h>

namespace tiledag::detail {
namespace gumbel {
namespace {

class CudaRowPlanner {
 public:
  CudaRowPlanner(const NodeStep& step, const GpuTarget& target)
      : step_(step),
        rows_(step),
        teams_(rows_.lies_along_rows(rows_.x) || rows_.neighbours() == 1,
               {&rows_.x, &rows_.store, rows_.noise ? &*rows_.noise : nullptr}) {
    // A thread likes to hold 64 bytes of scores, and can hold twice that without spilling.
    const int steps = std::max(1, std::min(64 / size_of(rows_.dtype) / teams_.vector, 4));
    teams_.share(steps, 2 * target.block_threads);
    steps_ = static_cast<int64_t>(std::bit_ceil<uint64_t>(teams_.steps()));
    if (steps_ <= 2 * steps) return;

    teams_.share(steps, target.block_threads);
    steps_ = steps;
    // Each piece reads what all pieces of its row left, which must stay small beside its own share.
    const auto most_pieces =
        static_cast<int64_t>(std::clamp(std::sqrt(rows_.length() / 64.0), 2.0, 1024.0));
    const int64_t enough_blocks = 8 * int64_t{target.multiprocessors};
    pieces_ = std::min({ceil_div(enough_blocks, blocks()), chunks(), most_pieces});
  }

  CudaNodePlan plan() const {
    CudaNodePlan plan = {teams_.is_along ? "along rows" : "across rows", {}};
    plan.details = {{"teams", teams_.describe()},
                    {"noise", rows_.noise       ? "given"
                              : draws_in_runs() ? "drawn, four from each counter"
                                                : "drawn, one from each counter"}};
    if (chunks() == 1) {
      plan.reason = fmt::format("a row of {} fits its team's registers", rows_.length());
      plan.kernels = {kernel("do_whole_rows()")};
      return plan;
    }
    plan.reason = fmt::format("a row of {} is too long for registers, and takes three passes",
                              rows_.length());
    plan.details.emplace_back("pieces", fmt::format("{} for each row", pieces_));
    plan.kernels = {kernel("find_largest(workspace)"), kernel("sum_up(workspace)"),
                    kernel("write(workspace)")};
    constexpr int64_t kPieceBytes = 32;
    const int64_t rows_in_block =
        teams_.threads() / teams_.team * (teams_.is_along ? 1 : teams_.vector);
    plan.workspace_bytes = blocks() * rows_in_block * pieces_ * kPieceBytes;
    return plan;
  }

 private:
  int64_t team_count() const { return rows_.batches() * teams_.teams_among_neighbours(); }
  int64_t blocks() const { return teams_.blocks_for(team_count()); }
  int64_t chunks() const { return ceil_div(teams_.steps(), steps_); }
  bool draws_in_runs() const {
    return rows_.stream_strides[teams_.is_along ? rows_.place_axis() : rows_.row_axis()] == 1;
  }

  std::string constants() const {
    const DType dtype = rows_.dtype;
    // The bits before those of -inf are the least finite number's.
    return fmt::format(
        "using Real = {};\n"
        "constexpr int kSteps = {};\n"
        "constexpr bool kDraws = {}, kDrawsInRuns = {}, kSoft = {}, kWinner = {};\n"
        "#define kMinusInfinity {}\n#define kLeastPeak {}\n",
        name_of(dtype), steps_, !rows_.noise, draws_in_runs(), rows_.needs_soft, rows_.needs_winner,
        gpu::literal(lowest_bits(dtype), dtype), gpu::literal(lowest_bits(dtype) - 1, dtype));
  }

  CudaNodeKernel kernel(std::string_view call) const {
    CudaNodeKernel kernel;
    kernel.slots = {{"x", rows_.x},
                    {"y", rows_.store},
                    {"tau", step_.loads[kTau]},
                    {"seed", step_.loads[kSeed]},
                    {"offset", step_.loads[kOffset]}};
    if (rows_.noise) kernel.slots.emplace_back("noise", *rows_.noise);
    kernel.formulas = {numerics::random_block_formula(),
                       numerics::random_number_formula(),
                       noise_formula(rows_.dtype),
                       sharpness_formula(rows_.dtype),
                       weight_formula(rows_.dtype, rows_.weights),
                       scales_formula(rows_.dtype)};
    teams_.declare_in(kernel);
    kernel.preamble += constants();
    kernel.headers.emplace_back("codegen/cuda/loops.cuh");
    kernel.headers.emplace_back("nodes/gumbel_softmax/cuda/gumbel_softmax.cuh");
    kernel.body = fmt::format(
        "GumbelRows rows(x, {}, y, params, tau.get(), seed.get(), offset.get());\nrows.{};",
        rows_.noise ? "noise" : "x", call);

    std::vector<int64_t> counts(rows_.x.shape.begin(), rows_.x.shape.end() - 1);
    counts.back() = teams_.teams_among_neighbours();
    const Dims& stream = rows_.stream_strides;
    kernel.params.push_back({"counts", CudaParam::divisor, counts, true});
    kernel.params.push_back({"stream", CudaParam::index, {stream.begin(), stream.end()}, true});
    kernel.add_index("teams", team_count());
    kernel.add_index("chunks", chunks());
    if (blocks() > INT32_MAX)
      fail("{}: {} has too many rows for one launch", step_.site.who, step_.site.describe(kX));
    kernel.grid = {static_cast<uint32_t>(blocks()), static_cast<uint32_t>(pieces_), 1};
    return kernel;
  }

  const NodeStep& step_;
  Rows rows_;
  gpu::RowTeams teams_;
  int64_t steps_ = 1;  ///< the vectors that a thread holds
  int64_t pieces_ = 1;
};

}  // namespace
}  // namespace gumbel

CudaNodePlan plan_gumbel_softmax_on_cuda(const NodeStep& step, const GpuTarget& target) {
  return gumbel::CudaRowPlanner(step, target).plan();
}

}  // namespace tiledag::detail
