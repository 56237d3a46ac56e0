#include <cmath>
#include <map>
#include <numeric>

#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/tiledag.h>

#include "test_region.h"

namespace tiledag::detail::gpu_test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;
using enum DType;

class GpuReductions : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_NVRTC(); }
};

Dims axes_of(AxisMask mask) {
  Dims axes;
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (has_axis(mask, axis)) axes.push_back(axis);
  }
  return axes;
}

Layout dense_layout(DType dtype, const Dims& extents) {
  return {dtype, row_major_strides(extents)};
}

/// Dense, with one element for each group.
Layout group_layout(DType dtype, Dims extents, AxisMask reduced) {
  for (const int64_t axis : axes_of(reduced)) extents[axis] = 1;
  Layout layout = dense_layout(dtype, extents);
  for (const int64_t axis : axes_of(reduced)) layout.strides[axis] = 0;
  return layout;
}

Region sum_region(const Layout& input, const Dims& extents, AxisMask reduced) {
  return make_region(
      [&](const Values& in) -> Values { return {sum(in[0], axes_of(reduced), true)}; }, extents,
      {input}, {group_layout(is_float(input.dtype) ? f32 : i64, extents, reduced)}, reduced);
}

/// Three passes, with an input for each group, and outputs of both sizes.
Region centred_region(DType dtype, const Dims& extents, AxisMask reduced, bool in_place = false) {
  const auto formula = [&](const Values& in) -> Values {
    const Value below_peak = amax(in[0], axes_of(reduced), true) * in[1] - in[0];
    const Value total = sum(below_peak, axes_of(reduced), true);
    return {below_peak - (total + 1), total * in[1], in[0] + 1};
  };
  Layout first = dense_layout(in_place ? dtype : f32, extents);
  first.in_place = in_place;
  return make_region(
      formula, extents, {dense_layout(dtype, extents), group_layout(f32, extents, reduced)},
      {first, group_layout(f32, extents, reduced), dense_layout(dtype, extents)}, reduced);
}

Region softmax_region(DType dtype, int64_t rows, int64_t columns) {
  const auto softmax = [](const Values& in) -> Values {
    const Value powers = exp(in[0] - amax(in[0], {1}, true));
    return {powers / sum(powers, {1}, true)};
  };
  const Layout dense = dense_layout(dtype, {rows, columns});
  return make_region(softmax, {rows, columns}, {dense}, {dense}, 0b10);
}

/// Cuts a region's one reduction into the pieces that the planner wants.
Region in_pieces(Region region, const GpuTarget& target = {}) {
  region.pieces = gpu_reduction_pieces(region, target);
  region.operands.back().piece_stride = region.kept_count();
  return region;
}

struct Shape {
  ScheduleKind kind;
  DType dtype;
  Dims extents;
  AxisMask reduced;
};

const Shape kShapes[] = {
    {ScheduleKind::inner_reduce, f32, {37, 128}, 0b10},
    {ScheduleKind::inner_reduce, f16, {5, 3000}, 0b10},
    {ScheduleKind::inner_reduce, f32, {3, 1001}, 0b10},
    {ScheduleKind::inner_reduce, f32, {2051}, 0b1},
    {ScheduleKind::inner_reduce, f32, {4, 3, 5, 12}, 0b1010},
    {ScheduleKind::outer_reduce, f32, {150, 140}, 0b01},
    {ScheduleKind::outer_reduce, f16, {3, 21, 16}, 0b010},
    {ScheduleKind::outer_reduce, f32, {700, 3}, 0b01},
    {ScheduleKind::short_reduce, f32, {1100, 3}, 0b10},
    {ScheduleKind::short_reduce, f16, {301, 8}, 0b10},
};

TEST_F(GpuReductions, SumsAreRightInEverySchedule) {
  for (const auto& [kind, dtype, extents, reduced] : kShapes) {
    const Region region = sum_region(dense_layout(dtype, extents), extents, reduced);
    EXPECT_EQ(schedule_name(plan_of(region).schedule.kind), schedule_name(kind));
    EXPECT_EQ(expect_exact(region).atomics, 0);
  }
}

TEST_F(GpuReductions, SeveralPassesShareTheirRows) {
  for (const auto& [kind, dtype, extents, reduced] : kShapes) {
    expect_exact(centred_region(dtype, extents, reduced));
  }
}

TEST_F(GpuReductions, AFullSizeOutputMayBeTheInputThatEveryPassReads) {
  for (const ScheduleKind kind :
       {ScheduleKind::inner_reduce, ScheduleKind::outer_reduce, ScheduleKind::short_reduce}) {
    expect_exact(centred_region(f32, {20, 12}, 0b10, true), forcing(kind, tiny_gpu()));
  }
}

TEST_F(GpuReductions, IntegersAreSummedFromStridedViews) {
  expect_exact(sum_region({i8, {-1, 80}, 3}, {70, 9}, 0b01));
  expect_exact(sum_region({i8, {64, 1}}, {30, 48}, 0b01));
  expect_exact(sum_region({i16, {64, 1}, 1}, {6, 61}, 0b10));
}

TEST_F(GpuReductions, PiecesAddUpToTheWhole) {
  for (const auto& [extents, reduced] :
       {std::pair<Dims, AxisMask>({100'003}, 0b1), {{20'000, 40}, 0b01}, {{3, 70'001}, 0b10}}) {
    const Region whole = sum_region(dense_layout(f32, extents), extents, reduced);
    const Region region = in_pieces(whole);
    ASSERT_GT(region.pieces, 1) << to_string(extents);
    const std::vector<Elements> inputs = small_numbers(whole);
    const std::vector<double> parts = numbers_of(simulate(region, inputs).outputs[0]);
    std::vector<double> totals(whole.kept_count());
    for (size_t i = 0; i < parts.size(); ++i) totals[i % totals.size()] += parts[i];
    EXPECT_EQ(totals, numbers_of(interpret(whole.graph, inputs)[0]));
  }
}

TEST_F(GpuReductions, ManyGroupsAreNotCut) {
  EXPECT_EQ(in_pieces(sum_region({f32, {4096, 1}}, {4096, 4096}, 0b10)).pieces, 1);
}

TEST_F(GpuReductions, ASumHasTheSameBitsAtEveryAddress) {
  for (const auto& [reduced, columns] : {std::pair(0b01, 200), {0b10, 200}, {0b10, 197}}) {
    const Region aligned = sum_region({f32, {columns, 1}}, {60, columns}, reduced);
    const Region shifted = sum_region({f32, {columns, 1}, 3}, {60, columns}, reduced);
    const std::vector<Elements> inputs = fractions(aligned);
    EXPECT_EQ(simulate(aligned, inputs).outputs[0].bits, simulate(shifted, inputs).outputs[0].bits);
  }
}

TEST_F(GpuReductions, ALongLoopKeepsTermsThatEachAdditionRoundsAway) {
  // Two threads take 2^24, and then 4,095 sixteenths. A plain running sum would stay near 2^24.
  const Region region = sum_region({f32, {1}}, {4096}, 0b1);
  std::vector<Elements> inputs = {{f32, {4096}, {}}};
  inputs[0].bits.assign(4096, convert(Scalar(0.0625), f32));
  inputs[0].bits[0] = convert(Scalar(0x1p24), f32);
  EXPECT_THAT(numbers_of(simulate(region, inputs, tiny_gpu()).outputs[0]),
              ElementsAre(DoubleNear(0x1p24 + 256, 2)));

  inputs[0].bits[7] = convert(Scalar(INFINITY), f32);
  EXPECT_THAT(numbers_of(simulate(region, inputs, tiny_gpu()).outputs[0]), ElementsAre(INFINITY));
}

TEST_F(GpuReductions, SoftmaxReadsARowOnceWhereItFitsRegisters) {
  for (const int64_t columns : {128, 4096}) {
    const Region region = softmax_region(f32, 8, columns);
    const std::vector<Elements> inputs = fractions(region);
    const Simulation simulation = simulate(region, inputs);
    EXPECT_EQ(wide_bytes(simulation.counters.global_loads), 8 * columns * 4);
    EXPECT_EQ(wide_bytes(simulation.counters.global_stores), 8 * columns * 4);
    EXPECT_EQ(simulation.counters.shared_bank_conflicts, 0);
    EXPECT_EQ(resources_of(compile_region(region)).stack_bytes, 0);

    std::vector<double> expected = numbers_of(inputs[0]);
    for (double& x : expected) x = std::exp(x);
    for (auto row = expected.begin(); row != expected.end(); row += columns) {
      const double total = std::accumulate(row, row + columns, 0.0);
      std::for_each(row, row + columns, [&](double& x) { x /= total; });
    }
    EXPECT_THAT(numbers_of(simulation.outputs[0]),
                Pointwise(DoubleNear(1e-5 / static_cast<double>(columns)), expected));
  }
}

TEST_F(GpuReductions, RowsOfOddLengthArePeeledToWideAccesses) {
  for (const auto& [dtype, columns] :
       {std::pair<DType, int64_t>(bf16, 197), {f32, 197}, {f16, 1002}, {bf16, 50257}}) {
    const Region region = softmax_region(dtype, 8, columns);
    EXPECT_EQ(plan_of(region).schedule.resident, columns < 50257);
    EXPECT_THAT(compile_region(region).log, testing::Not(testing::HasSubstr("warning")));
    const TiledagSimCounters counters = simulate(region, fractions(region)).counters;
    for (const TiledagSimTraffic& traffic : {counters.global_loads, counters.global_stores}) {
      EXPECT_GE(wide_bytes(traffic), 0.95 * traffic.bytes_used) << columns;
    }
  }
}

TEST_F(GpuReductions, PeeledRowsAreRightAtEveryOffset) {
  for (const GpuTarget& target : {GpuTarget(), tiny_gpu()}) {
    expect_exact(centred_region(bf16, {9, 67}, 0b10), target);
    expect_exact(centred_region(f32, {5, 1023}, 0b10, true), target);
  }
  // Operands whose rows are aligned unlike: a slice read backwards, a weight, and a dense result.
  const auto weighted = [](const Values& in) -> Values {
    return {in[0] * in[1] - sum(in[0] * in[1], {2}, true)};
  };
  const Region region =
      make_region(weighted, {3, 5, 128}, {{f16, {-701, 131, 1}, 3}, {f16, {0, 0, 1}}},
                  {{f16, {640, 128, 1}, 1}}, 0b100);
  expect_exact(region);
  const Region sliced = sum_region({i8, {-701, 139, 1}, 5}, {3, 5, 130}, 0b100);
  EXPECT_EQ(plan_of(sliced).schedule.peeled_for, 0);
  expect_exact(sliced);
}

TEST(GpuReductionPlans, ColumnSumsFillTheGpuInEveryKernel) {
  const Kernel kernel = fuse([](Value x) { return sum(x, {0}); });
  for (const TensorSpec& x : {TensorSpec(f32, {65536, 1000}), TensorSpec(bf16, {131072, 1024}),
                              TensorSpec(bf16, {4096, 768}), TensorSpec(f32, {256, 1000})}) {
    for (const Plan::Step& step : kernel.plan({x}, "sm_90").steps) {
      const std::map details(step.details.begin(), step.details.end());
      // A block takes a sector of each row at the least, which is 8 columns.
      EXPECT_GE(std::stoi(details.at("grid")), x.shape[1] / 8) << to_string(x.shape);
    }
  }
}

TEST_F(GpuReductions, SumsLoadWholeSectorsInWideAccesses) {
  for (const auto& [extents, reduced] :
       {std::pair<Dims, AxisMask>({16, 1024}, 0b10), {{128, 128}, 0b01}, {{4096, 3}, 0b10}}) {
    const Region region = sum_region(dense_layout(f32, extents), extents, reduced);
    const TiledagSimCounters counters = expect_exact(region);
    EXPECT_EQ(wide_bytes(counters.global_loads), region.operand_bytes(0));
    EXPECT_EQ(sector_use(counters.global_loads), 1);
    EXPECT_EQ(counters.shared_bank_conflicts, 0);
    EXPECT_EQ(counters.integer_divisions, 0);
    EXPECT_EQ(counters.local_load_bytes, 0);
  }
}

}  // namespace
}  // namespace tiledag::detail::gpu_test
