// The library as C++ sees it. tests/python compares each operator with PyTorch.

#include <gmock/gmock.h>
#include <tiledag/tiledag.h>

#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <tuple>

#include <tiledag/runtime/cache/code_cache.h>

#include "support/devices.h"

namespace tiledag {
namespace {

using test::error_of;
using test::values_of;
using testing::ElementsAre;
using testing::FloatEq;
using testing::IsNan;

MATCHER(IsMinusZero, "") { return arg == 0 && std::signbit(arg); }

class Library : public test::OnEachDevice {
 protected:
  static Tensor floats(const std::vector<float>& values) { return tensor<float>(values); }
  static std::vector<float> of(const Tensor& result) { return values_of<float>(result); }
};

TEST_P(Library, NanSurvivesReluMaximumAndClamp) {
  const Kernel kernel = fuse([](const Value& x) {
    return std::tuple(ops::relu(x), ops::maximum(1, x), ops::clamp(x, 0, 1), ops::relu6(x));
  });
  for (const Tensor& y : kernel({floats({NAN})})) EXPECT_THAT(of(y), ElementsAre(IsNan()));
}

TEST_P(Library, NothingOverflowsInsideAFormula) {
  EXPECT_THAT(of(ops::softplus(floats({100}), 1, 1000)), ElementsAre(100));
  EXPECT_THAT(of(ops::sigmoid(floats({-100}))), ElementsAre(3.8e-44f));
  EXPECT_THAT(of(ops::tanh(floats({50}))), ElementsAre(1));
  const Tensor edges = floats({-INFINITY, INFINITY, 3e38});
  EXPECT_THAT(of(ops::logaddexp(edges, edges)), ElementsAre(-INFINITY, INFINITY, 3e38f));
  EXPECT_THAT(of(ops::hypot(floats({3e30, 3e-30}), floats({4e30, 4e-30}))),
              ElementsAre(FloatEq(5e30), FloatEq(5e-30)));
}

TEST_P(Library, NothingCancelsInATail) {
  EXPECT_THAT(of(ops::gelu(floats({-6}))), ElementsAre(FloatEq(-5.9195258e-9)));
  EXPECT_THAT(of(ops::expm1(floats({1e-10}))), ElementsAre(1e-10f));
  EXPECT_THAT(of(ops::logsigmoid(floats({30}))), ElementsAre(FloatEq(-9.357623e-14)));
}

TEST_P(Library, InfinitiesGiveTheLimits) {
  const Kernel gated = fuse([](const Value& x) {
    return std::tuple(ops::silu(x), ops::gelu(x), ops::gelu(x, "tanh"), ops::mish(x),
                      ops::hardswish(x));
  });
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const Tensor& y : gated({ops::cast(floats({-INFINITY, INFINITY, -0.0, NAN}), dtype)})) {
      EXPECT_THAT(of(ops::cast(y, DType::f32)),
                  ElementsAre(IsMinusZero(), INFINITY, IsMinusZero(), IsNan()));
    }
  }
  EXPECT_THAT(of(ops::softsign(floats({-INFINITY, INFINITY}))), ElementsAre(-1, 1));
  EXPECT_THAT(of(ops::xlogy(floats({0, 0}), floats({0, NAN}))), ElementsAre(0, IsNan()));
  EXPECT_THAT(of(ops::binary_cross_entropy_with_logits(floats({-INFINITY, INFINITY}),
                                                       floats({0, 1}), {}, "none")),
              ElementsAre(0, 0));
}

TEST_P(Library, IntegersAreExactAndNeverTrap) {
  constexpr int64_t kOdd = (int64_t{1} << 53) + 1;
  EXPECT_THAT(values_of<int64_t>(ops::floor_divide(tensor<int64_t>({kOdd}), 1)), ElementsAre(kOdd));
  EXPECT_THAT(values_of<int32_t>(ops::pow(tensor<int32_t>({3}), 19)), ElementsAre(1162261467));
  EXPECT_THAT(values_of<int32_t>(ops::floor_divide(tensor<int32_t>({INT32_MIN, 7, -7}),
                                                   tensor<int32_t>({-1, 0, 2}))),
              ElementsAre(INT32_MIN, 0, -4));
  EXPECT_THAT(values_of<bool>(ops::gt(tensor<uint8_t>({200}), tensor<int8_t>({-1}))),
              ElementsAre(true));
  EXPECT_THAT(values_of<uint8_t>(ops::add(tensor<uint8_t>({250}), 10)), ElementsAre(4));
  EXPECT_THAT(values_of<bool>(ops::isclose(tensor<int64_t>({kOdd, kOdd - 1}), kOdd, 0, 0.5)),
              ElementsAre(true, false));
}

TEST_P(Library, CastTruncatesSaturatesAndWraps) {
  const Tensor x = floats({5e9, NAN, -1.5});
  EXPECT_THAT(values_of<int32_t>(ops::cast(x, DType::i32)), ElementsAre(INT32_MAX, 0, -1));
  EXPECT_THAT(values_of<int32_t>(ops::cast(x, "int32", "floor")), ElementsAre(INT32_MAX, 0, -2));
  EXPECT_THAT(values_of<uint8_t>(ops::cast(tensor<int32_t>({300}), DType::u8, "rint")),
              ElementsAre(44));
}

TEST_P(Library, NanToNumInAFormulaSeesWhatWillOverflow) {
  const Kernel kernel = fuse([](const Value& x) { return ops::nan_to_num(x * x * x); });
  EXPECT_THAT(values_of<float16_t>(kernel({tensor<float16_t>({2, 300, -INFINITY, NAN})})[0]),
              ElementsAre(8, 65504, -65504, 0));
}

TEST_P(Library, ABranchNotTakenAddsNoGradient) {
  const Kernel kernel = fuse([](const Value& x) { return ops::where(x > 0, ops::sqrt(x), 0); });
  const Tensor x = floats({-1, 4});
  const Kernel backward(gradient_of(kernel.graph({x})));
  EXPECT_THAT(of(backward({floats({1, 1}), x})[0]), ElementsAre(0, 0.25));
}

TEST_P(Library, ReductionsTakeLargeLogitsNanAndTies) {
  EXPECT_THAT(of(ops::softmax(floats({1e4, 1e4, -INFINITY}))), ElementsAre(0.5, 0.5, 0));
  const Tensor rows = tensor<float>({1, 3, 3, INFINITY, NAN, NAN, -0.0, 0, -1}, {3, 3});
  EXPECT_THAT(values_of<int64_t>(ops::argmax(rows, 1)), ElementsAre(1, 1, 0));
  EXPECT_THAT(values_of<float16_t>(ops::sum(tensor(std::vector<float16_t>(4096, 1)))),
              ElementsAre(4096));
}

TEST_P(Library, AnOptimiserWritesInPlace) {
  const Tensor p = floats({1, 2});
  const Tensor buffer = floats({4, 0});
  ops::sgd_step(p, floats({1, 1}), buffer, /*lr=*/0.5, /*momentum=*/0.25);
  EXPECT_THAT(of(buffer), ElementsAre(2, 1));
  EXPECT_THAT(of(p), ElementsAre(0, 1.5));
  const Tensor m = floats({0, 0});
  ops::adamw_step(p, floats({3, -3}), m, floats({0, 0}), 1, 1, {0.5, 0.75}, 0, 0);
  EXPECT_THAT(of(m), ElementsAre(1.5, -1.5));
  EXPECT_THAT(of(p), ElementsAre(FloatEq(-1), FloatEq(2.5)));
}

TEST_P(Library, AFusedDropoutWithNoSeedDiffersAtEachCall) {
  const Kernel kernel = fuse([](const Value& x, const Value& p) { return ops::dropout(x, p); });
  const Tensor x = floats(std::vector<float>(128, 1));
  EXPECT_NE(of(kernel({x}, {0.5})[0]), of(kernel({x}, {0.5})[0]));
  EXPECT_EQ(error_of([&] { kernel({x}, {1.5}); }),
            "dropout: p must be between 0 and 1, but is 1.5");
}

TILEDAG_ON_EACH_DEVICE(Library);

TEST(LibraryCalls, AxesComeInBracesAloneOrInTheOptions) {
  const Tensor x = test::tensor_of<float>({1, 2, 3, 4}, {2, 2});
  for (const Tensor& y : {ops::sum(x, {0}), ops::sum(x, -2), ops::sum(x, std::vector{0}),
                          ops::sum(x, {.axes = {0}})}) {
    EXPECT_THAT(values_of<float>(y), ElementsAre(4, 6));
  }
  EXPECT_EQ(ops::sum(x, {}).shape(), Dims());
  EXPECT_EQ(ops::sum(x, std::nullopt, true).shape(), Dims({1, 1}));
  EXPECT_EQ(ops::sum(x, {0, 1}, false, DType::f64, {.stream = nullptr}).dtype(), DType::f64);
}

TEST(LibraryCalls, ANewNumberCompilesNothing) {
  const Tensor x = test::tensor_of<float>({-1, 2}, {2});
  const Tensor y = ops::add(x, 2.0);
  const auto compiled = detail::compile_count();
  ops::add.into(y, x, 3, /*alpha=*/0.5);
  EXPECT_THAT(values_of<float>(y), ElementsAre(0.5, 3.5));
  EXPECT_EQ(detail::compile_count(), compiled);
}

TEST(LibraryCalls, FuseTracesAgainOnlyWhereARankChangesTheGraph) {
  int traces = 0;
  const Kernel kernel = fuse([&](const Value& a, const Value& b) {
    ++traces;
    return a * b;
  });
  const auto result_of = [&](DType dtype, const Dims& shape) {
    return kernel.plan({TensorSpec(DType::f16, {3}), TensorSpec(dtype, shape)}).outputs[0].dtype;
  };
  EXPECT_EQ(result_of(DType::f16, {}), DType::f16);
  EXPECT_EQ(result_of(DType::f16, {3}), DType::f16);
  EXPECT_EQ(traces, 1);
  EXPECT_EQ(result_of(DType::f32, {}), DType::f16);
  EXPECT_EQ(result_of(DType::f32, {3}), DType::f32);
  EXPECT_EQ(result_of(DType::f32, {2, 3}), DType::f32);
  EXPECT_EQ(traces, 3);
}

TEST(LibraryCalls, ARefusalNamesTheOperatorTheRuleAndTheValues) {
  const Tensor x = Tensor::empty({2, 3}, DType::f32);
  const Tensor bytes = Tensor::empty({3}, DType::i8);
  EXPECT_EQ(error_of([&] { ops::gelu(x, "fast"); }),
            "gelu: approximate must be one of none, tanh, but is 'fast'");
  EXPECT_EQ(error_of([&] { ops::where(x, x, 0); }),
            "where: condition must be a boolean tensor, but is a tensor of f32");
  EXPECT_EQ(error_of([&] { ops::add(1, 2, 1, {.stream = nullptr}); }),
            "add: one of the arguments must be a tensor");
  EXPECT_EQ(error_of([&] { ops::add(bytes, bytes, 0.5); }),
            "add: alpha must not be a float, since the result is i8");
  EXPECT_EQ(error_of([&] { ops::clamp(bytes, {}, 300); }),
            "clamp: max must be finite and within the range of i8 (-128 to 127), but is 300");
  EXPECT_EQ(error_of([&] { ops::pow(bytes, -1); }),
            "pow: an integer's exponent must be 0 or more, but is -1");
  EXPECT_EQ(error_of([&] { ops::layer_norm(x, {2}); }),
            "layer_norm: the shape of input must end in normalized_shape, [2], but is [2,3]");
  EXPECT_EQ(error_of([&] { ops::sgd_step(x, x, {}, 0.1, 0.9); }),
            "sgd_step: momentum must be 0 where there is no buffer, but is 0.9");
  EXPECT_EQ(error_of([&] { ops::sum(x, 2); }),
            "sum: axis 2 is out of range for a tensor of rank 2");
  EXPECT_EQ(error_of([&] { ops::elu(x, {.attributes = {{"alpha", 2.0}}}); }),
            "elu: the options' attributes are for DAG types; give alpha as an argument of "
            "elu(input, alpha=1.0)");
  const Kernel kernel = fuse([](const Value& q) { return ops::gelu(q); });
  EXPECT_THAT(error_of([&] { kernel({bytes}); }), testing::StartsWith("gelu: input is i8, but"));
}

}  // namespace
}  // namespace tiledag
