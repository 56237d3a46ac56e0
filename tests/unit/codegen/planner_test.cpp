#include <random>
#include <set>

#include <tiledag/base/error.h>
#include <tiledag/dag/shapes/layout.h>

#include "test_region.h"

namespace tiledag::detail::gpu_test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using enum DType;

Values add_all(const Values& in) {
  Value total = in[0];
  for (size_t i = 1; i < in.size(); ++i) total += in[i];
  return {total};
}

Region with_dense_first(DType dtype, const Dims& extents, const Dims& second_strides) {
  const Layout dense = {dtype, row_major_strides(extents)};
  return make_region(add_all, extents, {dense, {dtype, second_strides}}, {dense});
}

TEST(GpuPlanner, AThousandSizesOfOneLayoutNeedAtMostTenKernels) {
  std::mt19937 random(1);
  std::set<std::string> flat;
  std::set<std::string> row_vector;
  std::set<std::string> column_vector;
  for (int trial = 0; trial < 1000; ++trial) {
    const int64_t rows = 2 + random() % 5000;
    const int64_t columns = 65 + random() % 5000;
    flat.insert(plan_of(with_dense_first(f16, {rows * columns}, {1})).schedule.key());
    row_vector.insert(plan_of(with_dense_first(f16, {rows, columns}, {0, 1})).schedule.key());
    column_vector.insert(plan_of(with_dense_first(f16, {rows, columns}, {1, 0})).schedule.key());
  }
  EXPECT_EQ(flat.size(), 1);
  EXPECT_LE(row_vector.size(), 10);
  EXPECT_LE(column_vector.size(), 10);
}

TEST(GpuPlanner, IndicesWidenForManyElementsOrFarOffsets) {
  const int64_t far = int64_t{1} << 31;
  EXPECT_EQ(plan_of(with_dense_first(i8, {1 << 30}, {1})).schedule.index_bits, 32);
  EXPECT_EQ(plan_of(with_dense_first(i8, {far}, {1})).schedule.index_bits, 64);
  EXPECT_EQ(plan_of(with_dense_first(i8, {2}, {-far - 8})).schedule.index_bits, 64);
}

TEST(GpuPlanner, AScheduleThatCannotRunTheRegionIsRefused) {
  const Region rows = with_dense_first(f32, {8, 64}, {0, 1});
  EXPECT_THROW(plan_of(rows, forcing(ScheduleKind::flat)), IllegalSchedule);
  EXPECT_THROW(plan_of(rows, forcing(ScheduleKind::transposed)), IllegalSchedule);
  EXPECT_THROW(plan_of(with_dense_first(f32, {8, 64}, {1, 8}), forcing(ScheduleKind::rows)),
               IllegalSchedule);
  EXPECT_EQ(plan_of(rows, forcing(ScheduleKind::short_rows)).schedule.kind,
            ScheduleKind::short_rows);
}

TEST(GpuPlanner, AGridThatNoGpuCanLaunchIsAnError) {
  EXPECT_THAT([] { plan_of(with_dense_first(f32, {int64_t{1} << 50}, {1})); },
              ThrowsMessage<Error>(HasSubstr("a GPU can launch 2147483647")));
}

TEST(GpuPlanner, ParametersPastAnOldDriversLimitAreAnError) {
  std::vector<Layout> inputs(63);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i].strides = filled_dims(16, 2 + i);
  const Dims extents = filled_dims(16, 2);
  const Region region = make_region(add_all, extents, inputs, {{f32, row_major_strides(extents)}});
  EXPECT_NO_THROW(plan_of(region));
  GpuTarget older;
  older.parameter_bytes = 4096;
  EXPECT_THAT([&] { plan_for_gpu(region, older); }, ThrowsMessage<Error>(HasSubstr("CUDA 12.1")));
}

TEST(GpuPlanner, ManyOperandsGetFewerLanes) {
  const Layout dense = {f32, {1}};
  const auto lanes_for = [&](size_t inputs) {
    const GpuSchedule schedule =
        plan_of(make_region(add_all, {1 << 20}, std::vector(inputs, dense), {dense})).schedule;
    return schedule.width * schedule.unroll;
  };
  EXPECT_EQ(lanes_for(2), 16);
  EXPECT_EQ(lanes_for(8), 4);
  EXPECT_EQ(lanes_for(300), 1);
}

}  // namespace
}  // namespace tiledag::detail::gpu_test
