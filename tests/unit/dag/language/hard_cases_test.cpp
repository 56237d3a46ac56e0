// Inputs that fusion compilers are known to get wrong.

#include <cstring>

#include "run.h"

namespace tiledag::test {
namespace {

class HardCases : public LanguageTest {
 protected:
  using Unary = Value (*)(Value);
  using Binary = Value (*)(Value, Value);

  std::string of(Unary formula, const Numbers& x, DType dtype = DType::f32) {
    return each(fuse(formula), dtype, {x});
  }
  std::string of(Binary formula, const Numbers& a, const Numbers& b, DType dtype = DType::f32) {
    return each(fuse(formula), dtype, {a, b});
  }
  float at(Unary formula, double x) { return std::strtof(of(formula, {x}).c_str(), nullptr); }
};
TILEDAG_ON_EACH_DEVICE(HardCases);

TEST_P(HardCases, ACastIsNotDroppedInFusion) {
  using Narrow = Bind<Vec::Cast<bfloat16_t, float, Round::RINT>, Load<0, float>>;
  EXPECT_EQ(each(kernel_of<float, Bind<Vec::Cast<float, bfloat16_t, Round::NONE>, Narrow>>(),
                 DType::f32, {{1.00390625}}),
            "1");
  EXPECT_EQ(of([](Value x) { return cast(cast(x, DType::bf16), DType::f32); }, {1.00390625}), "1");
}

TEST_P(HardCases, AConversionRoundsOnceAndToNearest) {
  EXPECT_EQ(of([](Value x) { return cast(x, DType::f16); }, {1 + 0x1p-11 + 0x1p-30}, DType::f64),
            "1.0009766");
  EXPECT_EQ(of([](Value x) { return cast(x, DType::bf16); }, {1.01171875}), "1.015625");
}

TEST_P(HardCases, ANanWithOnlyALowBitStaysNan) {
  EXPECT_EQ(of([](Value x) { return cast(bitcast(x, DType::f32), DType::bf16); }, {0x7F800001},
               DType::u32),
            "nan");
}

TEST_P(HardCases, ConstantsAreExact) {
  using Scaled = Bind<Vec::Muls<double>, Load<0, double>, MAKE_CONST(double, 0.1234567891234)>;
  using Dag = DAGSch<
      Elems<Store<0, double, Scaled>, Store<1, float, MAKE_CONST(float, kInf)>,
            Store<2, float, MAKE_CONST(float, kNan)>, Store<3, float, MAKE_CONST(float, -0.0)>,
            Store<4, int64_t, MAKE_CONST(int64_t, INT64_MIN)>>>;
  EXPECT_EQ(each(compile<Dag>(), DType::f64, {{1}}),
            "0.1234567891234 | inf | nan | -0 | -9223372036854775808");
}

TEST_P(HardCases, AProductAndASumAreNotContracted) {
  EXPECT_EQ(of([](Value a, Value c) { return a * a - c; }, {1 + 0x1p-12}, {1 + 0x1p-11}), "0");
}

TEST_P(HardCases, AlgebraThatIsFalseForFloatsIsNotUsed) {
  const Kernel kernel = fuse([](Value x) {
    return std::tuple(x + 0, x * 0, x - x, ~(x > 1));  // NOLINT(misc-redundant-expression)
  });
  EXPECT_EQ(each(kernel, DType::f32, {{-0.0, kInf, kNan}}),
            "0 inf nan | -0 nan nan | 0 nan nan | 1 0 1");
}

TEST_P(HardCases, ACastOutOfRangeSaturates) {
  EXPECT_EQ(of([](Value x) { return cast(x, DType::i32); }, {5e9, kNan}), "2147483647 0");
  EXPECT_EQ(of([](Value x) { return cast(x, DType::u8); }, {300.0}), "255");
}

TEST_P(HardCases, NanSurvivesMinAndMax) {
  const Kernel kernel =
      fuse([](Value x) { return std::tuple(max(x, 0), max(1, x), min(max(x, 0), 1)); });
  EXPECT_EQ(each(kernel, DType::f32, {{kNan}}), "nan | nan | nan");
}

TEST_P(HardCases, SubnormalsAreNotFlushed) {
  EXPECT_EQ(at([](Value x) { return x * 2; }, 0x1p-140), 0x1p-139F);
  EXPECT_EQ(of([](Value x) { return x + x; }, {0x1p-24}, DType::f16), "1.1920929e-07");
}

TEST_P(HardCases, MathHoldsInItsTails) {
  EXPECT_NEAR(at([](Value x) { return sigmoid(x); }, -100), 3.72e-44, 2 * 0x1p-149);
  EXPECT_EQ(at([](Value x) { return tanh(x); }, 50), 1);
  EXPECT_FLOAT_EQ(at([](Value x) { return expm1(x); }, 1e-10), 1e-10);
  EXPECT_FLOAT_EQ(at([](Value x) { return sin(x); }, 1e10), -0.48750603);
}

TEST_P(HardCases, F16DoesNotOverflowBetweenSteps) {
  EXPECT_EQ(of([](Value x) { return x * x / x; }, {300}, DType::f16), "300");
}

TEST_P(HardCases, IntegersNeverPassThroughAFloat) {
  EXPECT_EQ(of([](Value x) { return floor_div(x, 1); }, {9007199254740993}, DType::i64),
            "9007199254740993");
  EXPECT_EQ(of([](Value x) { return pow(x, 19); }, {3}, DType::i32), "1162261467");
}

TEST_P(HardCases, IntegerDivisionDoesNotTrap) {
  EXPECT_EQ(of([](Value a, Value b) { return floor_div(a, b); }, {INT32_MIN, 7, -7}, {-1, 0, 2},
               DType::i32),
            "-2147483648 0 -4");
}

TEST_P(HardCases, RemaindersAndFloorsHavePythonsSigns) {
  const Kernel kernel = fuse(
      [](Value a, Value b) { return std::tuple(floor_mod(a, b), fmod(a, b), floor_div(a, b)); });
  EXPECT_EQ(each(kernel, DType::f32, {{-7}, {3}}), "2 | -1 | -3");
  for (const DType dtype : {DType::f32, DType::f64}) {
    EXPECT_EQ(of([](Value a, Value b) { return floor_div(a, b); }, {1.0}, {0.1}, dtype), "9");
  }
}

TEST_P(HardCases, SignedAndUnsignedMix) {
  EXPECT_EQ(run(fuse([](Value a, Value b) { return a > b; }),
                {tensor_of(DType::u8, {200}), tensor_of(DType::i8, {-1})}),
            "1");
  EXPECT_EQ(of([](Value x) { return x + 10; }, {250}, DType::u8), "4");
}

TEST_P(HardCases, AnIndexNeeds64Bits) {
  constexpr int64_t kApart = (int64_t{1} << 31) + 8;
  const Tensor memory =
      Tensor::empty({kApart + 1}, DType::i8, device());  // only two pages are touched
  const Tensor pair = Tensor::view(memory.data<int8_t>(), {2}, {kApart}, device());
  const Kernel doubled = fuse([](Value x) { return x + x; });
  doubled.into({pair}, on_device({tensor_of(DType::i8, {3, 5})}));
  EXPECT_EQ(text_of(doubled({pair})[0]), "12 20");
}

TEST_P(HardCases, AMisalignedViewFollowsAnAlignedCall) {
  const Tensor x = tensor_of(DType::f16, {257}, {1, 2, 4}).to(device());
  const auto from = [&](int first) {
    return Tensor::view(x.data<float16_t>() + first, {256}, {}, device());
  };
  const Kernel plus = fuse([](Value a, Value b) { return a + b; });
  EXPECT_EQ(text_of(plus({from(0), from(0)})[0]), text_of(tensor_of(DType::f16, {256}, {2, 4, 8})));
  EXPECT_EQ(text_of(plus({from(1), from(0)})[0]), text_of(tensor_of(DType::f16, {256}, {3, 6, 5})));
}

TEST_P(HardCases, AShiftedOverlapIsRefusedAndNothingIsWritten) {
  const Tensor x = tensor_of(DType::f32, {1, 2, 3}).to(device());
  const auto from = [&](int first) {
    return Tensor::view(x.data<float>() + first, {2}, {}, device());
  };
  EXPECT_THROW(fuse([](Value a) { return -a; }).into({from(1)}, {from(0)}), Error);
  EXPECT_EQ(text_of(x), "1 2 3");
}

TEST_P(HardCases, AnEmptyAxisBroadcastsOnlyWithOne) {
  const Kernel plus = node_kernel<Vec::Add<float>, float, float, 2>();
  EXPECT_EQ(to_string(call(plus, {tensor_of(DType::f32, {0, 3}, {}),
                                  tensor_of(DType::f32, {1, 3}, {1})})[0]
                          .shape()),
            "[0,3]");
  EXPECT_THROW(call(plus, {tensor_of(DType::f32, {}), tensor_of(DType::f32, {1, 2})}), Error);
}

TEST_P(HardCases, TheCacheKeyLacksNothing) {
  const Kernel third = fuse([](Value x) { return x / 3; });
  EXPECT_EQ(each(third, DType::f16, {{1}}), "0.33325195");
  EXPECT_EQ(each(third, DType::bf16, {{1}}), "0.33398438");
  EXPECT_EQ(of([](Value x) { return x * 0.0; }, {1}), "0");
  EXPECT_EQ(of([](Value x) { return x * -0.0; }, {1}), "-0");
}

TEST_P(HardCases, ALongSumLosesNothing) {
  EXPECT_EQ(run(node_kernel<Vec::ReduceSumOp<float16_t>, float16_t, float16_t, 1>(),
                {tensor_of(DType::f16, {4096}, {1})}),
            "4096");
  if (device() != Device::cpu()) return;  // A simulated GPU would take minutes over the rest.
  const float one = 1;
  EXPECT_EQ(run(fuse([](Value x) { return sum(x); }), {Tensor::view(&one, {1 << 25}, {0})}),
            "33554432");
}

TEST_P(HardCases, SoftmaxTakesLargeAndMaskedLogits) {
  using X = Load<0, float>;
  using E = Bind<Vec::Exp<float>, Bind<Vec::Sub<float>, X, Bind<Vec::ReduceMaxOp<float>, X>>>;
  EXPECT_EQ(
      run(kernel_of<float, Bind<Vec::Div<float>, E, Bind<Vec::ReduceSumOp<float>, E>>>(),
          {tensor_of(DType::f32, {2, 3}, {1e4, 1e4, -kInf, 0, -kInf, -kInf})}, {}, {.axes = {1}}),
      "0.5 0.5 0 1 0 0");
}

}  // namespace
}  // namespace tiledag::test
