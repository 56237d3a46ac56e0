// fuse, and the functions on Values.

#include <array>
#include <cmath>

#include "run.h"

namespace tiledag::test {
namespace {

class Fuse : public LanguageTest {};
TILEDAG_ON_EACH_DEVICE(Fuse);

Value plain_function(const Value& a, const Value& b) { return a - b; }

TEST_P(Fuse, TakesAnyFunctionOfValues) {
  EXPECT_EQ(each(fuse(plain_function), DType::i32, {{5}, {3}}), "2");
  EXPECT_EQ(each(fuse([](auto a, const auto& b) { return a - b; }), DType::i32, {{5}, {3}}), "2");
}

TEST_P(Fuse, GivesAnOutputForEachResult) {
  const std::string expected = "6 | 4";
  EXPECT_EQ(each(fuse([](Value x) { return std::tuple(x + 1, x - 1); }), DType::i32, {{5}}),
            expected);
  EXPECT_EQ(each(fuse([](Value x) { return std::pair(x + 1, x - 1); }), DType::i32, {{5}}),
            expected);
  EXPECT_EQ(each(fuse([](Value x) { return std::array{x + 1, x - 1}; }), DType::i32, {{5}}),
            expected);
  EXPECT_EQ(each(fuse([](Value x) { return std::vector{x + 1, x - 1}; }), DType::i32, {{5}}),
            expected);
}

TEST_P(Fuse, TracesOnceForEachSetOfDtypes) {
  int traces = 0;
  const Kernel scaled = fuse([&](Value x, Value scale) {
    ++traces;
    return x * scale;
  });
  EXPECT_EQ(each(scaled, DType::f16, {{2}}, {0.5}), "1");
  EXPECT_EQ(each(scaled, DType::f16, {{2, 4}}, {1.5}), "3 6");
  EXPECT_EQ(traces, 1);
  EXPECT_EQ(each(scaled, DType::i64, {{9007199254740993}}, {1}), "9007199254740993");
  EXPECT_EQ(traces, 2);
}

TEST_P(Fuse, AParameterIsATensorOrANumberAsTheCallSays) {
  const Kernel product = fuse([](Value x, Value y) { return x * y; });
  const Tensor x = tensor_of(DType::f16, {3});
  EXPECT_EQ(call(product, {x}, {0.5})[0].dtype(), DType::f16);
  EXPECT_EQ(call(product, {x, tensor_of(DType::f64, {0.5})})[0].dtype(), DType::f64);
  EXPECT_EQ(product.plan({x}).outputs[0].dtype, DType::f16);
}

TEST_P(Fuse, RefusesTheWrongCountOfArguments) {
  const Kernel kernel = fuse([](Value x, Value y) { return x + y; }, {.name = "plus"});
  const Tensor x = tensor_of(DType::f32, {1});
  EXPECT_EQ(error_of([&] { run(kernel, {x, x}, {1}); }),
            "plus: the function has 2 parameters, but was given 2 tensors and 1 numbers");
  EXPECT_THAT(error_of([&] { run(kernel, {x}); }), testing::StartsWith("plus: "));
}

TEST_P(Fuse, MathTakesIntegersAsF32) {
  const Kernel kernel =
      fuse([](Value x) { return std::tuple(exp2(x), copysign(x, -1), pow(x, 2), pow(x, 0.5)); });
  const std::vector<Tensor> outputs = call(kernel, {tensor_of(DType::i8, {4})});
  EXPECT_EQ(outputs[0].dtype(), DType::f32);
  EXPECT_EQ(outputs[1].dtype(), DType::f32);
  EXPECT_EQ(outputs[2].dtype(), DType::i8);
  EXPECT_EQ(each(kernel, DType::i8, {{4}}), "16 | -4 | 16 | 2");
}

TEST_P(Fuse, EachMathFunctionIsItsOwn) {
  const Kernel kernel = fuse([](Value x) {
    return std::array{exp(x),   exp2(x),  expm1(x),       log(x),       log2(x),
                      log10(x), log1p(x), sin(x),         cos(x),       tan(x),
                      asin(x),  acos(x),  atan(x),        atan2(x, 2),  sinh(x),
                      cosh(x),  tanh(x),  asinh(x),       acosh(x + 1), atanh(x),
                      erf(x),   erfc(x),  erf(erfinv(x)), sigmoid(x),   rsqrt(x)};
  });
  const double x = 0.375;
  const std::vector<double> expected = {std::exp(x),
                                        std::exp2(x),
                                        std::expm1(x),
                                        std::log(x),
                                        std::log2(x),
                                        std::log10(x),
                                        std::log1p(x),
                                        std::sin(x),
                                        std::cos(x),
                                        std::tan(x),
                                        std::asin(x),
                                        std::acos(x),
                                        std::atan(x),
                                        std::atan2(x, 2),
                                        std::sinh(x),
                                        std::cosh(x),
                                        std::tanh(x),
                                        std::asinh(x),
                                        std::acosh(x + 1),
                                        std::atanh(x),
                                        std::erf(x),
                                        std::erfc(x),
                                        x,
                                        1 / (1 + std::exp(-x)),
                                        1 / std::sqrt(x)};
  const std::vector<Tensor> outputs = call(kernel, {tensor_of(DType::f32, {x})});
  ASSERT_EQ(outputs.size(), expected.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    EXPECT_FLOAT_EQ(doubles_of(outputs[i])[0], expected[i]) << "output " << i;
  }
}

TEST_P(Fuse, ACompositeOfNumbersIsStillANumber) {
  const Kernel kernel =
      fuse([](Value x, Value n) { return x * sign(n) * floor_div(n, 2) * copysign(1, n); });
  const Tensor y = call(kernel, {tensor_of(DType::f16, {3})}, {-3.0})[0];
  EXPECT_EQ(y.dtype(), DType::f16);
  EXPECT_EQ(text_of(y), "-6");
}

TEST_P(Fuse, ReductionsHaveTheirOwnAxes) {
  const Kernel kernel = fuse([](Value x) {
    return std::array{sum(x),       prod(x, {0}),    mean(x, {-1}), amax(x, {0}),
                      amin(x, {1}), any(x > 5, {1}), all(x, {0}),   x - amin(x, {1}, true)};
  });
  EXPECT_EQ(run(kernel, {tensor_of(DType::f32, {2, 3}, {0, 2, 4, 4, 5, 6})}),
            "21 | 0 10 24 | 2 5 | 4 5 6 | 0 4 | 0 1 | 0 1 1 | 0 2 4 0 1 2");
}

TEST_P(Fuse, SumsAccumulateInAWideType) {
  const Kernel total = fuse([](Value x) { return sum(x); });
  EXPECT_EQ(run(total, {tensor_of(DType::u8, {200, 200})}), "400");
  EXPECT_EQ(run(total, {tensor_of(DType::boolean, {true, false, true})}), "2");
  const Kernel average = fuse([](Value x) { return mean(x); });
  EXPECT_EQ(run(average, {tensor_of(DType::f16, {60000, 60000})}), "60000");
  EXPECT_EQ(run(average, {tensor_of(DType::i32, {1, 2})}), "1.5");
}

TEST_P(Fuse, OfNothingASumIsZeroAndAMaximumIsRefused) {
  const Tensor nothing = tensor_of(DType::f32, {});
  EXPECT_EQ(
      run(fuse([](Value x) { return std::array{sum(x), mean(x), any(x), all(x)}; }), {nothing}),
      "0 | nan | 0 | 1");
  EXPECT_THROW(run(fuse([](Value x) { return amax(x); }), {nothing}), Error);
}

TEST_P(Fuse, IotaAndUniformTakeTheShapeOfAValue) {
  const Kernel kernel = fuse(
      [](Value x, Value seed) { return std::pair(iota(x, 0), uniform(x, seed, 1, DType::f16)); });
  // The top ten bits of 0xe169c58d and 0xbc57ac4c are 901 and 753.
  EXPECT_EQ(run(kernel, {tensor_of(DType::i8, {9, 9})}, {0}), "0 1 | 0.8803711 0.73583984");
  EXPECT_THAT(error_of([&] { run(kernel, {tensor_of(DType::i8, {9})}, {0.5}); }),
              testing::HasSubstr("uniform gives floats for an integer seed"));
}

TEST(FuseOptions, FastMathIsOptIn) {
  const auto formula = [](Value x) { return exp(x); };
  const TensorSpec x(DType::f32, {8});
  EXPECT_THAT(fuse(formula).graph({x}).text(), testing::HasSubstr("graph \"fused\"\n"));
  EXPECT_THAT(fuse(formula, {.fast_math = true}).graph({x}).text(),
              testing::HasSubstr("graph \"fused\" fast_math\n"));
}

TEST(FuseOptions, AKernelWithASeedCanBePlanned) {
  const Kernel kernel = fuse([](Value x, Value seed) { return uniform(x, seed) + (x << seed); });
  EXPECT_EQ(kernel.plan({TensorSpec(DType::i32, {8})}).outputs[0].dtype, DType::f32);
}

}  // namespace
}  // namespace tiledag::test
