// What a kernel needs to reach the bandwidth of a copy, read from its code and from the simulator's
// counters. Each workload is simulated at a size that gives the same code as its full size.

#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/passes/simplify.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/ops/registry.h>
#include <tiledag/runtime/cuda/nvrtc.h>

#include "test_region.h"

namespace tiledag::detail::gpu_test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using enum DType;

constexpr int64_t kMega = 1 << 20;

Values threshold_grad(const Values& in) { return {select(in[1] <= 1, 0, in[0])}; }

/// The library's own graph, with a threshold of 3. The gradient and the result are dense.
Region threshold_region(DType dtype, const Dims& extents, const Dims& x_strides) {
  const Layout dense = {dtype, row_major_strides(extents)};
  Region region = make_region(threshold_grad, extents, {dense, {dtype, x_strides}}, {dense});
  const TensorSpec spec(dtype, extents);
  const Argument arguments[] = {Argument(spec), Argument(spec), Argument(Scalar(3))};
  region.graph = simplify(find_operator("threshold_grad_v2_d")->variant(arguments)->graph.flat());
  region.scalars = {{.bits = convert(Scalar(3), region.graph.vars[0].dtype)}};
  return region;
}

struct Workload {
  std::string name;
  ScheduleKind kind;
  std::function<Region(int64_t)> region;
  int64_t full_size;
  int64_t simulated_size;
};

void PrintTo(const Workload& workload, std::ostream* out) { *out << workload.name; }

Workload flat_workload(std::string name, DType dtype, int64_t size) {
  return {std::move(name), ScheduleKind::flat,
          [=](int64_t n) { return threshold_region(dtype, {n}, {1}); }, size,
          std::min<int64_t>(size, 16384)};
}

Workload transposed_workload(std::string name, DType dtype) {
  return {std::move(name), ScheduleKind::transposed,
          [=](int64_t n) { return threshold_region(dtype, {n, n}, {1, n}); }, 2048, 128};
}

const Workload kWorkloads[] = {
    flat_workload("f32_16M", f32, 16 * kMega),
    flat_workload("bf16_16M", bf16, 16 * kMega),
    flat_workload("f16_1M", f16, kMega),
    flat_workload("i8_16M", i8, 16 * kMega),
    flat_workload("f32_64K", f32, 65536),
    flat_workload("f32_256", f32, 256),
    {"row_vector", ScheduleKind::rows,
     [](int64_t n) { return threshold_region(f32, {n, 1024}, {0, 1}); }, 4096, 16},
    {"period_of_3", ScheduleKind::short_rows,
     [](int64_t n) { return threshold_region(f32, {n, 3}, {0, 1}); }, kMega, 8192},
    {"one_for_each_3", ScheduleKind::short_rows,
     [](int64_t n) { return threshold_region(f32, {n, 3}, {1, 0}); }, kMega, 8192},
    {"planes_of_49", ScheduleKind::short_rows,
     [](int64_t n) { return threshold_region(f32, {n, 256, 49}, {0, 1, 0}); }, 64, 2},
    transposed_workload("transposed_f32", f32),
    transposed_workload("transposed_f16", f16),
    transposed_workload("transposed_i8", i8),
    transposed_workload("transposed_f64", f64),
    {"dequantize", ScheduleKind::rows,
     [](int64_t n) {
       return make_region([](const Values& in) -> Values { return {in[0] * in[1]}; }, {n, 4096},
                          {{i8, {4096, 1}}, {bf16, {1, 0}}}, {{bf16, {4096, 1}}});
     },
     4096, 4},
    {"three_dtypes", ScheduleKind::flat,
     [](int64_t n) {
       return make_region([](const Values& in) -> Values { return {select(in[0], in[1], 0)}; }, {n},
                          {{boolean, {1}}, {f16, {1}}}, {{f32, {1}}});
     },
     16 * kMega, 16384},
};

class Efficiency : public testing::TestWithParam<Workload> {};

TEST_P(Efficiency, TheCodeHasWideAccessesAndNoSpillsOrDivision) {
  SKIP_WITHOUT_NVRTC();
  const Region region = GetParam().region(GetParam().full_size);
  EXPECT_EQ(plan_of(region).schedule.kind, GetParam().kind);
  const CudaImage image = compile_region(region);
  EXPECT_THAT(image.ptx, ContainsRegex(R"(ld\.global\.nc\.(v4\..32|v2\..64))"));
  EXPECT_THAT(image.ptx, ContainsRegex(R"(st\.global\.(v4\..32|v2\..64))"));
  EXPECT_THAT(image.ptx, Not(ContainsRegex(R"((div|rem)\.[su])")));
  EXPECT_THAT(image.log, Not(HasSubstr("warning")));
  const KernelResources resources = resources_of(image);
  EXPECT_EQ(resources.spilled_bytes, 0);
  EXPECT_EQ(resources.stack_bytes, 0);
  EXPECT_LE(resources.registers, 64) << "fewer than 1024 threads fit a multiprocessor";
}

TEST_P(Efficiency, TheRunUsesItsSectorsAndHasNoBankConflicts) {
  SKIP_WITHOUT_NVRTC();
  const Region region = GetParam().region(GetParam().simulated_size);
  const GpuPlan plan = plan_of(region);
  ASSERT_EQ(plan.schedule.key(), plan_of(GetParam().region(GetParam().full_size)).schedule.key());
  EXPECT_GE(plan.schedule.unroll, 2);

  const TiledagSimCounters counters = expect_exact(region);
  const auto bytes_of = [&](size_t operand) {
    return static_cast<double>(region.operand_bytes(operand));
  };
  const bool both_are_full = region.operand_bytes(1) >= region.operand_bytes(0);
  EXPECT_GE(wide_bytes(counters.global_loads),
            0.95 * (bytes_of(0) + (both_are_full ? bytes_of(1) : 0)));
  EXPECT_GE(wide_bytes(counters.global_stores), 0.95 * bytes_of(2));
  EXPECT_GE(sector_use(counters.global_loads), 0.95);
  // Stores do not merge in L1, so each request must fill its sectors by itself.
  EXPECT_GE(counters.global_stores.bytes_used, 0.95 * 32 * counters.global_stores.sectors);
  EXPECT_EQ(counters.shared_requests > 0, plan.schedule.kind == ScheduleKind::transposed);
  EXPECT_EQ(counters.shared_bank_conflicts, 0);
  EXPECT_EQ(counters.integer_divisions, 0);
  EXPECT_EQ(counters.local_load_bytes, 0);
}

INSTANTIATE_TEST_SUITE_P(Workloads, Efficiency, testing::ValuesIn(kWorkloads),
                         testing::PrintToStringParamName());

TEST(MisalignedViews, KeepWideAccessesWhenAllAreOffAlike) {
  SKIP_WITHOUT_NVRTC();
  const Layout shifted = {f16, {1}, 3};
  const TiledagSimCounters counters =
      expect_exact(make_region(threshold_grad, {4000}, {shifted, shifted}, {shifted}));
  EXPECT_GE(wide_bytes(counters.global_loads), 0.99 * 16000);
  EXPECT_GE(wide_bytes(counters.global_stores), 0.99 * 8000);
}

TEST(OddTransposes, HaveNoBankConflicts) {
  SKIP_WITHOUT_NVRTC();
  for (const DType dtype : {f32, f16}) {
    EXPECT_EQ(expect_exact(threshold_region(dtype, {67, 71}, {1, 67})).shared_bank_conflicts, 0);
  }
}

}  // namespace
}  // namespace tiledag::detail::gpu_test
