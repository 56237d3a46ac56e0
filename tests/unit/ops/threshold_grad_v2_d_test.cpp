#include <gmock/gmock.h>
#include <tiledag/tiledag.h>

#include <cmath>
#include <limits>

#include "support/devices.h"

namespace tiledag {
namespace {

using test::error_of;
using test::values_of;
using testing::ElementsAre;
using testing::HasSubstr;

class ThresholdGrad : public test::OnEachDevice {
 protected:
  template <class T = float>
  std::vector<T> run(const std::vector<T>& grad, const std::vector<T>& x, Scalar threshold) {
    return values_of<T>(ops::threshold_grad_v2_d(tensor(grad), tensor(x), threshold));
  }

  /// Every value of an 8-bit or 16-bit type is both a gradient and an x.
  template <class T, class Bits>
  void expect_formula_for_all_values(double threshold) {
    std::vector<T> x;
    for (int bits = 0; bits <= std::numeric_limits<Bits>::max(); ++bits) {
      x.push_back(std::bit_cast<T>(static_cast<Bits>(bits)));
    }
    for (const auto& grad : {x, std::vector<T>(x.rbegin(), x.rend())}) {
      const std::vector<T> dx = run(grad, x, threshold);
      for (size_t i = 0; i < x.size(); ++i) {
        const T expected =
            static_cast<float>(x[i]) <= static_cast<float>(threshold) ? T(0) : grad[i];
        if (std::bit_cast<Bits>(dx[i]) == std::bit_cast<Bits>(expected)) continue;
        ASSERT_TRUE(std::isnan(static_cast<float>(expected)) &&
                    std::isnan(static_cast<float>(dx[i])))
            << name_of(dtype_of<T>) << " x = " << static_cast<float>(x[i]);
      }
    }
  }
};

TEST_P(ThresholdGrad, BlocksUpToAndIncludingTheThreshold) {
  EXPECT_THAT(run({3, 4, 5, 6, 7}, {-INFINITY, 0.25, 0.5, 0.75, INFINITY}, 0.5),
              ElementsAre(0, 0, 0, 6, 7));
}

TEST_P(ThresholdGrad, TheDefaultThresholdIsOne) {
  const Tensor x = tensor<float>({1, 1.0000001});
  EXPECT_THAT(values_of<float>(ops::threshold_grad_v2_d(x, x)), ElementsAre(0, 1.0000001f));
}

TEST_P(ThresholdGrad, NanInputPassesTheGradientThrough) {
  EXPECT_THAT(run(/*grad=*/{3}, /*x=*/{NAN}, /*threshold=*/1), ElementsAre(3));
  EXPECT_THAT(run<double>({3}, {NAN}, 1), ElementsAre(3));
}

TEST_P(ThresholdGrad, NanThresholdBlocksNothing) {
  EXPECT_THAT(run({3}, {-INFINITY}, NAN), ElementsAre(3));
}

TEST_P(ThresholdGrad, ABlockedGradientIsZeroWhateverItWas) {
  const Tensor dx =
      ops::threshold_grad_v2_d(tensor<float>({NAN, -INFINITY, -1}), tensor<float>({0}));
  for (const float value : values_of<float>(dx)) EXPECT_EQ(std::bit_cast<uint32_t>(value), 0);
}

TEST_P(ThresholdGrad, WideTypesNeverPassThroughF32) {
  EXPECT_THAT(run<int32_t>({16777219}, {16777217}, 16777216), ElementsAre(16777219));
  constexpr int64_t kOdd = (int64_t{1} << 53) + 1;
  EXPECT_THAT(run<int64_t>({kOdd, kOdd}, {kOdd, kOdd + 1}, kOdd), ElementsAre(0, kOdd));
  EXPECT_THAT(run<double>({1e-300}, {1 + 0x1p-52}, 1), ElementsAre(1e-300));
}

TEST_P(ThresholdGrad, SixteenBitFloatsAreComparedInF32) {
  // Rounded to the tensors' dtype, each threshold would be 1.
  EXPECT_EQ(run<float16_t>({3}, {1}, 0.9999)[0], 3);
  EXPECT_EQ(run<bfloat16_t>({3}, {1}, 0.9999)[0], 3);
}

TEST_P(ThresholdGrad, EightBitIntegersSeeTheWholeThreshold) {
  EXPECT_THAT(run<int8_t>({5, 5}, {-2, -1}, -1.5), ElementsAre(0, 5));
  EXPECT_THAT(run<uint8_t>({5, 5}, {0, 255}, -0.5), ElementsAre(5, 5));
  EXPECT_THAT(run<uint8_t>({5, 5}, {0, 255}, 1000), ElementsAre(0, 0));
}

TEST_P(ThresholdGrad, WiderIntegersTruncateTheThreshold) {
  EXPECT_THAT(run<int16_t>({5, 5}, {-1, 0}, -1.5), ElementsAre(0, 5));
  EXPECT_THAT(run<int32_t>({5, 5}, {1, 2}, 1.9), ElementsAre(0, 5));
}

TEST_P(ThresholdGrad, EveryNarrowValueFollowsTheFormula) {
  expect_formula_for_all_values<int8_t, uint8_t>(-0.5);
  expect_formula_for_all_values<uint8_t, uint8_t>(127.5);
  expect_formula_for_all_values<float16_t, uint16_t>(0.1);
  expect_formula_for_all_values<bfloat16_t, uint16_t>(-1e-39);
}

TEST_P(ThresholdGrad, BothInputsAreBroadcast) {
  const Tensor dx =
      ops::threshold_grad_v2_d(tensor<float>({3, 4}, {2, 1}), tensor<float>({0, 2, 2}));
  EXPECT_EQ(dx.shape(), Dims({2, 3}));
  EXPECT_THAT(values_of<float>(dx), ElementsAre(0, 3, 3, 0, 4, 4));
}

TEST_P(ThresholdGrad, IntoMayWriteOverTheGradient) {
  const Tensor grad = tensor<float>({3, 4, 5});
  const Tensor x = tensor<float>({1, 2, 3});
  ops::threshold_grad_v2_d.into(grad, grad, x, {.stream = nullptr});
  EXPECT_THAT(values_of<float>(grad), ElementsAre(0, 4, 5));
  ops::threshold_grad_v2_d.into(grad, grad, x, 2, {.stream = nullptr});
  EXPECT_THAT(values_of<float>(grad), ElementsAre(0, 0, 5));
}

TEST_P(ThresholdGrad, TheDagTypesRunByThemselves) {
  const auto run_dag = [&]<template <class> class Dag, class T>() {
    const Tensor x = tensor<T>({2, 3});
    return values_of<T>(compile<typename Dag<T>::OpDag>()({x, x}, {2})[0]);
  };
  EXPECT_THAT((run_dag.operator()<ops::ThresholdGradV2DDag, float>()), ElementsAre(0, 3));
  EXPECT_THAT((run_dag.operator()<ops::ThresholdGradV2D8BDag, int8_t>()), ElementsAre(0, 3));
  EXPECT_THAT((run_dag.operator()<ops::ThresholdGradV2DInt32Dag, int32_t>()), ElementsAre(0, 3));
}

TEST_P(ThresholdGrad, OnValuesItJoinsTheKernelAndRoundsOnce) {
  const Kernel kernel = fuse([](const Value& x, const Value& threshold) {
    return ops::threshold_grad_v2_d(x * x, x, threshold) / x;
  });
  const Tensor x = tensor<float16_t>({2, 300});  // 300 squared overflows f16
  EXPECT_THAT(values_of<float16_t>(kernel({x}, {2})[0]), ElementsAre(0, 300));
  EXPECT_THAT(values_of<float16_t>(kernel({x}, {1.5})[0]), ElementsAre(2, 300));
}

TEST_P(ThresholdGrad, OnValuesAnInputMayBeANumber) {
  const Kernel kernel = fuse([](const Value& x) { return ops::threshold_grad_v2_d(7, x, -1.5); });
  EXPECT_THAT(values_of<int32_t>(kernel({tensor<int32_t>({-1, 0})})[0]), ElementsAre(0, 7));
  EXPECT_THAT(values_of<int8_t>(kernel({tensor<int8_t>({-2, -1})})[0]), ElementsAre(0, 7));
}

TILEDAG_ON_EACH_DEVICE(ThresholdGrad);

template <class T>
bool takes_threshold(Scalar threshold) {
  T x = 1;
  T dx = 42;
  const Tensor input = Tensor::view(&x, {});
  try {
    ops::threshold_grad_v2_d.into(Tensor::view(&dx, {}), input, input, threshold);
    return true;
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), HasSubstr("threshold must be finite and within the range"));
    EXPECT_EQ(dx, 42);
    return false;
  }
}

TEST(ThresholdGradRefusal, AnIntegerThresholdMustBeInRange) {
  const std::vector<Scalar> inside = {32767, -32768, 32767.0, -32768.0, -0.0, 32767U, true};
  for (const Scalar value : inside) EXPECT_TRUE(takes_threshold<int16_t>(value));
  const std::vector<Scalar> outside = {32768, -32769, 32767.5, -32768.5, NAN, INFINITY, -INFINITY};
  for (const Scalar value : outside) EXPECT_FALSE(takes_threshold<int16_t>(value));

  EXPECT_TRUE(takes_threshold<int64_t>(INT64_MAX));
  EXPECT_TRUE(takes_threshold<int64_t>(-0x1p63));
  EXPECT_TRUE(takes_threshold<int64_t>(0x1p63 - 1024));
  EXPECT_FALSE(takes_threshold<int64_t>(0x1p63));
  EXPECT_FALSE(takes_threshold<int64_t>(uint64_t{1} << 63));
}

TEST(ThresholdGradRefusal, AThresholdInAFormulaIsCheckedToo) {
  const Kernel kernel = fuse([](const Value& x) { return ops::threshold_grad_v2_d(x, x, 3e9); });
  EXPECT_THAT(error_of([&] { kernel.plan({TensorSpec(DType::i32, {4})}); }),
              HasSubstr("i32 (-2147483648 to 2147483647), but is 3000000000"));
}

std::string refusal_of(DType grad_dtype, const Dims& grad, DType x_dtype, const Dims& x) {
  return error_of([&] {
    ops::threshold_grad_v2_d(Tensor::empty(grad, grad_dtype), Tensor::empty(x, x_dtype));
  });
}

TEST(ThresholdGradRefusal, MessagesNameTheOperatorTheRuleAndTheValues) {
  EXPECT_EQ(refusal_of(DType::f32, {4, 3}, DType::f32, {5}),
            "threshold_grad_v2_d: cannot broadcast grad f32[4,3] with x f32[5]: the last axis is 3 "
            "in one and 5 in the other");
  EXPECT_EQ(refusal_of(DType::f32, {4}, DType::f16, {4}),
            "threshold_grad_v2_d: the inputs must share one dtype, but grad is f32 and x is f16");
  EXPECT_EQ(refusal_of(DType::u16, {4}, DType::u16, {4}),
            "threshold_grad_v2_d: grad is u16, but must be one of f16, bf16, f32, f64, i8, u8, "
            "i16, i32, i64");
}

}  // namespace
}  // namespace tiledag
