#include <support/cases/random_case.h>
#include <support/devices.h>
#include <support/sample.h>

#include <cmath>
#include <limits>
#include <numeric>

#include <tiledag/tiledag.h>

namespace tiledag::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;

constexpr float kMinusInf = -std::numeric_limits<float>::infinity();

class MaxPool : public OnEachDevice {
 protected:
  template <class T>
  static Tensor filled(T value, const Dims& shape) {
    return tensor(std::vector<T>(detail::element_count(shape), value), shape);
  }
};
TILEDAG_ON_EACH_DEVICE(MaxPool);

TEST_P(MaxPool, AWindowThatWouldStartInThePaddingIsDropped) {
  const auto [out, index] =
      ops::max_pool2d_with_index(tensor<float>({1, 2, 3, 4, 5}, {1, 1, 5}), Dims{1, 2}, Dims{1, 2},
                                 Dims{0, 1}, 1, /*ceil_mode=*/true);
  EXPECT_THAT(values_of<float>(out), ElementsAre(1, 3, 5));
  EXPECT_THAT(values_of<int32_t>(index), ElementsAre(0, 2, 4));
}

TEST_P(MaxPool, PaddingNeverWins) {
  const auto [out, index] = ops::max_pool2d_with_index(filled(-5.f, {1, 2, 20}), 3, 1, 1);
  EXPECT_THAT(values_of<float>(out), Each(-5));
  const auto [least, first] = ops::max_pool2d_with_index(filled(kMinusInf, {1, 2, 10}), 3, 2, 1);
  EXPECT_THAT(values_of<float>(least), Each(kMinusInf));
  EXPECT_THAT(values_of<int32_t>(first), ElementsAre(0, 1, 3, 5, 7));
}

TEST_P(MaxPool, TheFirstMaximumAndTheLastNanWin) {
  const auto [out, index] =
      ops::max_pool2d_with_index(tensor<float>({1, 7, NAN, 9, 7, 7, NAN, 2}, {1, 2, 4}), 2);
  EXPECT_THAT(values_of<float>(out), ElementsAre(7, IsNan()));
  EXPECT_THAT(values_of<int32_t>(index), ElementsAre(1, 6));
}

TEST_P(MaxPool, AnIndexIsNeverKeptInTheDatasType) {
  std::vector<float16_t> x(4096, 0);
  x.back() = 1;
  const auto [out, index] = ops::max_pool2d_with_index(tensor(x, {1, 64, 64}), 64);
  EXPECT_THAT(values_of<int32_t>(index), ElementsAre(4095));
}

TEST_P(MaxPool, TheGradientIsSummedInF32) {
  const Dims shape = {1, 21, 21};
  const Tensor dx = ops::max_pool2d_with_index_grad(filled(bfloat16_t(1), shape),
                                                    filled(220, shape), shape, 21, 1, 10);
  const std::vector<bfloat16_t> values = values_of<bfloat16_t>(dx);
  EXPECT_EQ(float(values[220]), 440);
  EXPECT_EQ(std::accumulate(values.begin(), values.end(), 0.f, std::plus<float>()), 440);
}

TEST_P(MaxPool, EachDoutIsAddedAtItsIndexOrNowhere) {
  const Tensor index = tensor<int64_t>({9, -1, 10, (int64_t{1} << 32) + 7, 9}, {1, 1, 5});
  const Tensor dx = ops::max_pool2d_with_index_grad(tensor<float>({1, 2, 4, 8, 16}, {1, 1, 5}),
                                                    index, Dims{1, 1, 10}, Dims{1, 2});
  EXPECT_THAT(values_of<float>(dx), ElementsAre(0, 0, 0, 0, 0, 0, 0, 0, 0, 17));
}

TEST_P(MaxPool, AnEmptyBatchGivesEmptyResults) {
  const auto [out, index] = ops::max_pool2d_with_index(filled(0.f, {0, 3, 4, 4}), 2);
  EXPECT_EQ(index.shape(), (Dims{0, 3, 2, 2}));
}

TEST_P(MaxPool, RandomCallsBetweenGuardPagesAgreeWithTheReference) {
  for (int seed = 0; seed < case_count(device().is_cuda() ? 24 : 150); ++seed) {
    Choices choices = test_choices(seed);
    ASSERT_EQ(check_case(random_pooling(choices), device()), "") << "seed " << seed;
  }
}

Kernel pooling_kernel(const Dims& size, const Dims& stride, int padding = 0, int dilation = 1) {
  return fuse(
      [=](Value x) { return ops::max_pool2d_with_index(x, size, stride, padding, dilation); });
}

TEST(MaxPoolPlan, EachLayoutHasItsVectorsAndKeepsItsOrder) {
  const Kernel kernel = pooling_kernel({3}, {2}, 1);
  const TensorSpec channels_last(DType::f32, {32, 64, 56, 56}, {200704, 1, 3584, 64});
  for (const char* target : {"cpu", "sm_90"}) {
    if (kernel.plan({channels_last}, target).schedule == "interpreted") continue;
    EXPECT_EQ(kernel.plan({{DType::f32, {32, 64, 56, 56}}}, target).schedule, "rows");
    const Plan plan = kernel.plan({channels_last}, target);
    EXPECT_EQ(plan.schedule, "channels");
    for (const TensorSpec& output : plan.outputs)
      EXPECT_EQ(output.strides, (Dims{50176, 1, 1792, 64}));
    EXPECT_EQ(pooling_kernel({7}, {7}).plan({{DType::f32, {32, 2048, 7, 7}}}, target).schedule,
              "windows");
  }
}

TEST(MaxPoolPlan, InvalidWindowsAreRefused) {
  const auto refusal = [](const Kernel& kernel, const Dims& shape) {
    return error_of([&] { kernel.plan({{DType::f16, shape}}); });
  };
  EXPECT_THAT(refusal(pooling_kernel({3}, {1}, 2), {1, 9, 9}),
              HasSubstr("at most half the kernel size"));
  EXPECT_THAT(refusal(pooling_kernel({0}, {1}), {1, 9, 9}),
              HasSubstr("kernel_size must be from 1"));
  EXPECT_THAT(refusal(pooling_kernel({2}, {1, -1}), {1, 9, 9}), HasSubstr("stride must be from 1"));
  EXPECT_THAT(refusal(pooling_kernel({2, 2, 2}, {1}), {1, 9, 9}),
              HasSubstr("one integer or 2, but is [2,2,2]"));
  EXPECT_THAT(refusal(pooling_kernel({5}, {1}), {1, 9, 4}),
              HasSubstr("spans 5 along the width, but x f16[1,9,4]"));
  EXPECT_THAT(refusal(pooling_kernel({2}, {1}, 1, 3), {1, 9, 2}), HasSubstr("has only padding"));
  EXPECT_THAT(refusal(pooling_kernel({2}, {1}), {9, 9}), HasSubstr("[N,]C,H,W"));
  EXPECT_THAT(refusal(pooling_kernel({2}, {1}, 1), {1, 0, 9}), HasSubstr("needs an element"));
  EXPECT_THAT(refusal(pooling_kernel({2}, {2}), {1, 65536, 32769}),
              HasSubstr("too many for an i32 index"));
  const Tensor dout = Tensor::empty({1, 3, 3}, DType::f32);
  EXPECT_THAT(error_of([&] {
                ops::max_pool2d_with_index_grad(dout, Tensor::empty({1, 3, 3}, DType::i32),
                                                Dims{1, 8, 8}, 2);
              }),
              HasSubstr("max_pool2d_with_index_grad: dout f32[1,3,3] must have the shape [1,4,4]"));
}

}  // namespace
}  // namespace tiledag::test
