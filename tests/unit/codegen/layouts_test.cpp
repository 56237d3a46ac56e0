// Elementwise kernels against the interpreter, at sizes that reach their vectors and their edges.

#include <tiledag/dag/formulas/value_access.h>
#include <tiledag/dag/shapes/layout.h>

#include "test_region.h"

namespace tiledag::detail::gpu_test {
namespace {

using enum DType;

class GpuLayouts : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_NVRTC(); }
};

Values weighted_sum(const Values& in) {
  Value total = in[0];
  for (size_t i = 1; i < in.size(); ++i) total = total * 2 + in[i];
  return {total, total + 1};
}

void expect_schedule(ScheduleKind kind, const Dims& extents, const std::vector<Layout>& inputs,
                     const std::vector<Layout>& outputs) {
  const Region region = make_region(weighted_sum, extents, inputs, outputs);
  EXPECT_EQ(schedule_name(plan_of(region).schedule.kind), schedule_name(kind));
  expect_exact(region);
}

TEST_F(GpuLayouts, FlatTakesEveryLengthAndAlignment) {
  for (const int64_t length : {2, 31, 32, 33, 700, 9001}) {
    expect_schedule(ScheduleKind::flat, {length}, {{f16, {1}, 1}, {f16, {1}}, {u8, {1}, 7}},
                    {{f16, {1}, 5}, {f32, {1}, 1}});
  }
}

TEST_F(GpuLayouts, AMisalignedVectorThatEndsATensorReadsNothingPastIt) {
  for (const DType dtype : {u8, f16, f32}) {
    // One input for each misalignment, and no element left over.
    std::vector<Layout> inputs;
    for (int shift = 1; shift < 16 / size_of(dtype); ++shift) inputs.push_back({dtype, {1}, shift});
    expect_schedule(ScheduleKind::flat, {128}, inputs, {{f32, {1}}});
  }
}

TEST_F(GpuLayouts, AnOutputMayBeAnInput) {
  const auto in_place = [](const Dims& strides) {
    return Layout{.strides = strides, .in_place = true};
  };
  expect_schedule(ScheduleKind::flat, {1000}, {{f32, {1}}, {i8, {1}}}, {in_place({1})});
  expect_schedule(ScheduleKind::transposed, {40, 68}, {{f32, {1, 40}}, {f32, {68, 1}}},
                  {in_place({1, 40}), {f32, {68, 1}}});
}

TEST_F(GpuLayouts, RowsFollowPitchesAndBroadcasts) {
  expect_schedule(ScheduleKind::rows, {3, 5, 24},
                  {{f32, {131, 25, 1}, 1}, {f16, {0, 0, 1}}, {f32, {0, -1, 0}}, {f64, {0, 0, 0}}},
                  {{f32, {120, 24, 1}}});
}

/// A division of f64 is an instruction of its own, which the simulator counts.
Value counted_inverse(const Value& x) { return cast(3 / (cast(x, f64) + 0.1), f32); }

TEST_F(GpuLayouts, WorkThatIsConstantAlongARowIsDoneOnceForAThread) {
  const Region region = make_region(
      [](const Values& in) -> Values { return {in[0] * counted_inverse(sqrt(in[1] + 1))}; },
      {5, 256}, {{f32, {260, 1}}, {f32, {1, 0}}}, {{f32, {256, 1}}});
  // 80 threads take 16 elements each, and make up three warps.
  EXPECT_EQ(expect_exact(region).float_divisions, 3);
}

TEST_F(GpuLayouts, VectorsSpanShortRows) {
  for (const auto& [dtype, row] : {std::pair(i8, 3), {i8, 6}, {f16, 7}, {f16, 13}, {f32, 2}}) {
    expect_schedule(ScheduleKind::short_rows, {7, 45, row},
                    {{dtype, {45 * row, row, 1}},
                     {dtype, {0, 0, 1}},
                     {dtype, {0, 1, 0}},
                     {dtype, {50 * row, 1, 45}}},
                    {{dtype, {45 * row, row, 1}}, {dtype, {46 * (row + 1), row + 1, 1}}});
  }
}

TEST_F(GpuLayouts, TilesStopAtTheEdges) {
  for (const auto& [dtype, rows, columns] :
       {std::tuple(f32, 100, 68), {i8, 48, 144}, {bf16, 35, 40}, {f64, 66, 33}, {f32, 3, 500}}) {
    expect_schedule(ScheduleKind::transposed, {2, rows, columns},
                    {{dtype, {rows * columns, 1, rows}}, {dtype, {0, 0, 1}}},
                    {{dtype, {rows * columns, columns, 1}}});
  }
}

TEST_F(GpuLayouts, TilesTurnSeveralOperandsOfMixedWidths) {
  expect_schedule(
      ScheduleKind::transposed, {36, 3, 40},
      {{f16, {1, 36, 108}, 1}, {f64, {-2, 72, 216}}, {u8, {3, 1, 108}}, {f32, {1, 0, 0}}},
      {{f32, {120, 40, 1}}, {i16, {1, 1440, 36}}});
}

TEST_F(GpuLayouts, OperandsThatDoNotFitSharedMemoryAreGathered) {
  expect_schedule(ScheduleKind::transposed, {32, 34}, std::vector<Layout>(26, {f64, {1, 32}}),
                  {{f64, {34, 1}}});
}

TEST_F(GpuLayouts, GeneralGathersAndScatters) {
  expect_schedule(ScheduleKind::general, {999}, {{f32, {-1}}, {f16, {3}}}, {{f32, {2}}});
  expect_schedule(ScheduleKind::general, {5, 7, 12}, {{i16, {-200, 26, 2}}, {i16, {0, 12, -1}}},
                  {{i32, {84, 12, 1}}});
}

TEST_F(GpuLayouts, EveryScheduleCountsIndicesIn32And64Bits) {
  const Region region = make_region(
      weighted_sum, {10, 18},
      {{i32, {1, 10}}, {.dtype = i64, .strides = {-1, 7}, .is_index = true}}, {{i64, {18, 1}}});
  for (const ScheduleKind kind :
       {ScheduleKind::short_rows, ScheduleKind::transposed, ScheduleKind::general}) {
    expect_exact(region, forcing(kind));
    expect_exact(region, forcing(kind, tiny_gpu()));
  }
}

TEST_F(GpuLayouts, MasksArePackedLowestBitFirst) {
  const Layout mask = {.dtype = boolean, .strides = {1}, .packed = true};
  const auto pick = [](const Values& in) -> Values { return {select(in[0], in[1], 9), in[1] > 3}; };
  for (const int64_t length : {5, 64, 1003}) {
    expect_exact(make_region(pick, {length}, {mask, {f32, {1}}}, {{f32, {1}}}));
    expect_exact(make_region(pick, {length}, {mask, {i8, {1}, 1}}, {{i8, {1}}, mask}));
    expect_exact(make_region(pick, {length}, {mask, {f64, {2}}}, {{f64, {1}}, mask}));
  }
}

TEST_F(GpuLayouts, SixtyFourOperandsWorkAtRankSixteen) {
  // Every axis has its strides in the Params, though few have more than one element.
  Dims extents = filled_dims(16, 1);
  extents[3] = 3;
  extents[15] = 2;
  std::vector<Layout> inputs;
  for (int input = 0; input < 63; ++input) {
    inputs.push_back({i32, filled_dims(16, 2 + input)});
    inputs.back().strides[3] *= 2;
  }
  const Region region =
      make_region(weighted_sum, extents, inputs, {{i32, row_major_strides(extents)}});
  EXPECT_GT(plan_of(region, tiny_gpu()).params.size(), 8000);
  expect_exact(region, tiny_gpu());
}

TEST_F(GpuLayouts, HundredsOfOperandsWorkAtLowRank) {
  expect_schedule(ScheduleKind::flat, {50}, std::vector<Layout>(300, {i32, {1}}), {{i32, {1}}});
}

TEST_F(GpuLayouts, OffsetsPastThirtyTwoBitsReachTheirElements) {
  // Division by multiplication, and products of 64 bits, with no memory behind them.
  const int64_t far = (int64_t{1} << 40) + 8;
  const Layout index = {.dtype = i64, .strides = {far, -far / 3, 1}, .is_index = true};
  expect_exact(make_region(weighted_sum, {7, 11, 13}, {index}, {{i64, {143, 13, 1}}}));
}

TEST_F(GpuLayouts, ARareBranchIsSkippedWhereItsMaskIsFalse) {
  const auto divisions_above = [](int bound) {
    const auto formula = [=](const Values& in) -> Values {
      return {select_rare(in[0] > bound, counted_inverse(in[0] + 1), in[0])};
    };
    return expect_exact(make_region(formula, {500}, {{f32, {1}}}, {{f32, {1}}})).float_divisions;
  };
  EXPECT_GT(divisions_above(6), 0);
  EXPECT_EQ(divisions_above(7), 0);
}

}  // namespace
}  // namespace tiledag::detail::gpu_test
