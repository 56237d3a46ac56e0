// What each elementwise node computes.

#include <cmath>

#include "run.h"

namespace tiledag::test {
namespace {

class Nodes : public LanguageTest {
 protected:
  template <template <class> class Node, class T, class Result = T>
  std::string unary(const Numbers& a) {
    return each(node_kernel<Node<T>, Result, T, 1>(), dtype_of<T>, {a});
  }
  template <template <class> class Node, class T>
  std::string binary(const Numbers& a, const Numbers& b) {
    return each(node_kernel<Node<T>, T, T, 2>(), dtype_of<T>, {a, b});
  }
  template <class Dst, class Src, int kMode>
  std::string converted(const Numbers& a) {
    return each(node_kernel<Vec::Cast<Dst, Src, kMode>, Dst, Src, 1>(), dtype_of<Src>, {a});
  }
};
TILEDAG_ON_EACH_DEVICE(Nodes);

/// One kernel for several nodes, with an output for each.
template <class Result, class T, int kArity, class... Node>
Kernel side_by_side() {
  return []<size_t... kIndex>(std::index_sequence<kIndex...>) {
    if constexpr (kArity == 1) {
      return compile<DAGSch<Elems<Store<kIndex, Result, Bind<Node, Load<0, T>>>...>>>();
    } else {
      return compile<DAGSch<Elems<Store<kIndex, Result, Bind<Node, Load<0, T>, Load<1, T>>>...>>>();
    }
  }(std::index_sequence_for<Node...>());
}

TEST_P(Nodes, ArithmeticIsInTheWrittenOrder) {
  using T = float;
  const std::string expected = "8 | 4 | 12 | 3 | 6 | 2";
  EXPECT_EQ(each(side_by_side<T, T, 2, Vec::Add<T>, Vec::Sub<T>, Vec::Mul<T>, Vec::Div<T>,
                              Vec::Max<T>, Vec::Min<T>>(),
                 DType::f32, {{6}, {2}}),
            expected);
  EXPECT_EQ(each(side_by_side<T, T, 2, Vec::Adds<T>, Vec::Subs<T>, Vec::Muls<T>, Vec::Divs<T>,
                              Vec::Maxs<T>, Vec::Mins<T>>(),
                 DType::f32, {{6}, {2}}),
            expected);
  EXPECT_EQ((binary<Vec::DivHighPrecision, T>({1, 1, 0}, {3, -0.0, 0})), "0.33333334 -inf nan");
}

TEST_P(Nodes, EachRoundsToItsOwnType) {
  using One = MAKE_CONST(float16_t, 1);
  using Sum = Bind<Vec::Adds<float16_t>, Load<0, float16_t>, One>;
  EXPECT_EQ(each(kernel_of<float16_t, Bind<Vec::Subs<float16_t>, Sum, One>>(), DType::f16,
                 {{0x1p-12, 2048}}),
            "0 2047");
}

TEST_P(Nodes, IntegersWrapAndNothingTraps) {
  EXPECT_EQ((binary<Vec::Add, uint8_t>({250}, {10})), "4");
  EXPECT_EQ((binary<Vec::Div, int32_t>({-7, 7, INT32_MIN}, {2, 0, -1})), "-3 0 -2147483648");
  EXPECT_EQ((unary<Vec::Neg, int8_t>({5, -128})), "-5 -128");
  EXPECT_EQ((unary<Vec::Abs, int8_t>({-5, -128})), "5 -128");
}

TEST_P(Nodes, MaxAndMinKeepNanAndOrderTheZeros) {
  EXPECT_EQ((binary<Vec::Max, float>({1, kNan, -0.0}, {kNan, 1, 0.0})), "nan nan 0");
  EXPECT_EQ((binary<Vec::Min, bfloat16_t>({1, kNan, 0.0}, {kNan, 1, -0.0})), "nan nan -0");
}

TEST_P(Nodes, FusedMulAddAddsItsFirstOperandAndRoundsOnce) {
  const double x = 1 + 0x1p-12;
  EXPECT_EQ(each(node_kernel<Vec::FusedMulAdd<float>, float, float, 3>(), DType::f32,
                 {{1, -1 - 0x1p-11}, {2, x}, {3, x}}),
            "7 5.9604645e-08");
  EXPECT_EQ(each(node_kernel<Vec::FusedMulAdd<int>, int, int, 3>(), DType::i32, {{1}, {2}, {3}}),
            "7");
}

TEST_P(Nodes, AxpyTakesItsScalarFirstOrLast) {
  using A = Load<0, float>;
  using B = Load<1, float>;
  using S = Placeholder::Var<float, 0>;
  using Ten = Bind<Vec::Duplicate<float>, MAKE_CONST(float, 10)>;
  using Axpy = Vec::Axpy<float>;
  using Dag =
      DAGSch<Elems<Store<0, float, Bind<Axpy, A, B, S>>, Store<1, float, Bind<Axpy, S, A, B>>,
                   Store<2, float, Bind<Axpy, S, A, Ten>>, Store<3, float, Bind<Axpy, Ten, B, S>>>>;
  EXPECT_EQ(each(compile<Dag>(), DType::f32, {{1}, {2}}, {3}), "7 | 7 | 31 | 16");
}

TEST_P(Nodes, RemaindersAreExactAndHaveTheirSigns) {
  const Numbers a = {-7, 7, -7, 6, 7};
  const Numbers b = {3, -3, -3, -3, 0};
  EXPECT_EQ((binary<Vec::Fmod, int>(a, b)), "-1 1 -1 0 0");
  EXPECT_EQ((binary<Vec::FloorMod, int>(a, b)), "2 -2 -1 0 0");
  EXPECT_EQ((binary<Vec::FloorDiv, int>(a, b)), "-3 -3 2 -2 0");
  EXPECT_EQ((binary<Vec::FloorDiv, int>({-7, INT32_MIN}, {0, -1})), "0 -2147483648");
  EXPECT_EQ((binary<Vec::FloorDiv, uint8_t>({200}, {7})), "28");
  EXPECT_EQ((binary<Vec::Fmod, float>(a, b)), "-1 1 -1 0 nan");
  EXPECT_EQ((binary<Vec::FloorMod, float>(a, b)), "2 -2 -1 0 nan");
  EXPECT_EQ((binary<Vec::FloorDiv, float>(a, b)), "-3 -3 2 -2 inf");
  EXPECT_EQ((binary<Vec::FloorDiv, float>({-1, 1, 0, kInf}, {kInf, kInf, -2, 2})), "-1 0 -0 nan");
  EXPECT_EQ((binary<Vec::FmodHighPrecision, float>({0x1p100}, {3})), "1");
}

TEST_P(Nodes, PowerFollowsC) {
  EXPECT_EQ((binary<Vec::Power, float>({2, -2, -2, kNan, 0}, {10, 3, 0.5, 0, -1})),
            "1024 -8 nan 1 inf");
  EXPECT_EQ((binary<Vec::Power, int>({3, 2, -1, 0}, {19, -1, -3, 0})), "1162261467 0 -1 1");
}

TEST_P(Nodes, SignsAndRectifiers) {
  const Numbers x = {-4, 0.5, 0, kNan};
  EXPECT_EQ((unary<Vec::Sign, float16_t>(x)), "-1 1 0 0");
  EXPECT_EQ((unary<Vec::Sign, int8_t>({-128, 0, 9})), "-1 0 1");
  EXPECT_EQ((unary<Vec::Sign, uint8_t>({0, 200})), "0 1");
  EXPECT_EQ((unary<Vec::Reciprocal, float>(x)), "-0.25 2 inf nan");
  EXPECT_EQ((unary<Vec::Relu, float>(x)), "0 0.5 0 nan");
  EXPECT_EQ((binary<Vec::LeakyRelu, float>(x, {0.25, 0.25, 0.25, 0.25})), "-1 0.5 0 nan");
  EXPECT_EQ((binary<Vec::CopySign, float16_t>({2, -2, kInf, 0}, {-0.0, 1, -1, -1})),
            "-2 2 -inf -0");
  EXPECT_EQ((binary<Vec::CopySign, double>({2, -2}, {-0.0, 1})), "-2 2");
}

TEST_P(Nodes, EachMathNodeIsItsFunction) {
  using T = float;
  const Kernel kernel =
      side_by_side<T, T, 1, Vec::Sqrt<T>, Vec::Sqrt0ULP<float16_t, T>, Vec::Rsqrt<T>, Vec::Exp<T>,
                   Vec::Exp2<T>, Vec::Expm1<T>, Vec::Sigmoid<T>, Vec::Log<T>, Vec::Log2<T>,
                   Vec::Log10<T>, Vec::Log1p<T>, Vec::Sin<T>, Vec::Cos<T>, Vec::Tan<T>,
                   Vec::Asin<T>, Vec::Acos<T>, Vec::Atan<T>, Vec::AtanPolyApprox<T>, Vec::Sinh<T>,
                   Vec::Cosh<T>, Vec::Tanh<T>, Vec::Asinh<T>, Vec::Atanh<T>, Vec::Erf<T>,
                   Vec::Erfc<T>, Vec::Erfinv<T>>();
  const double x = 0.625;
  const double erfinv_of_x = 0.627307347789;
  const std::vector<double> expected = {
      std::sqrt(x), std::sqrt(x),  1 / std::sqrt(x),       std::exp(x),
      std::exp2(x), std::expm1(x), 1 / (1 + std::exp(-x)), std::log(x),
      std::log2(x), std::log10(x), std::log1p(x),          std::sin(x),
      std::cos(x),  std::tan(x),   std::asin(x),           std::acos(x),
      std::atan(x), std::atan(x),  std::sinh(x),           std::cosh(x),
      std::tanh(x), std::asinh(x), std::atanh(x),          std::erf(x),
      std::erfc(x), erfinv_of_x};
  const std::vector<Tensor> outputs = call(kernel, {tensor_of(DType::f32, {x})});
  ASSERT_EQ(outputs.size(), expected.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    EXPECT_FLOAT_EQ(doubles_of(outputs[i])[0], expected[i]) << "output " << i;
  }
  EXPECT_EQ((unary<Vec::Acosh, float16_t>({1, 2})), "0 1.3173828");  // 1.31696
  EXPECT_EQ((binary<Vec::Atan2, float16_t>({1, 0}, {0, -1})), "1.5703125 3.140625");
}

TEST_P(Nodes, CastRoundsByItsMode) {
  const Numbers x = {0.5, 1.5, 2.5, -2.5, 2.25, -2.75};
  EXPECT_EQ((converted<int, float, Round::NONE>(x)), "0 2 2 -2 2 -3");
  EXPECT_EQ((converted<int, float, Round::RINT>(x)), "0 2 2 -2 2 -3");
  EXPECT_EQ((converted<int, float, Round::FLOOR>(x)), "0 1 2 -3 2 -3");
  EXPECT_EQ((converted<int, float, Round::CEIL>(x)), "1 2 3 -2 3 -2");
  EXPECT_EQ((converted<int, float, Round::ROUND>(x)), "1 2 3 -3 2 -3");
  EXPECT_EQ((converted<int, float, Round::TRUNC>(x)), "0 1 2 -2 2 -2");
  EXPECT_EQ((converted<float16_t, float, Round::ODD>({2048.5, 2050.5, 2052})), "2050 2050 2052");
}

TEST_P(Nodes, CastBetweenEqualTypesDoesNothing) {
  EXPECT_EQ((converted<float, float, Round::FLOOR>({1.5})), "1.5");
}

TEST_P(Nodes, CastSaturatesAndWrapCastWraps) {
  const Numbers x = {300, -300, 100};
  EXPECT_EQ((converted<int8_t, int, Round::NONE>(x)), "127 -128 100");
  EXPECT_EQ(each(node_kernel<Vec::WrapCast<int8_t, int>, int8_t, int, 1>(), DType::i32, {x}),
            "44 -44 100");
  EXPECT_EQ(each(node_kernel<Vec::Bitcast<uint16_t, float16_t>, uint16_t, float16_t, 1>(),
                 DType::f16, {{1, -0.0}}),
            "15360 32768");
}

TEST_P(Nodes, TruncateKeepsTheType) {
  using T = float;
  EXPECT_EQ(
      each(side_by_side<T, T, 1, Vec::Truncate<T, 0>, Vec::Truncate<T, 2>, Vec::Truncate<T, 3>,
                        Vec::Truncate<T, 4>, Vec::Truncate<T, 5>, Vec::Truncate<T, 6>>(),
           DType::f32, {{2.5, -0.25, 1e30}}),
      "2 -0 1e+30 | 2 -1 1e+30 | 3 -0 1e+30 | 3 -0 1e+30 | 2 -0 1e+30 | 3 -1 1e+30");
  EXPECT_EQ(each(node_kernel<Vec::Truncate<int, Round::CEIL>, int, int, 1>(), DType::i32, {{7}}),
            "7");
}

template <int kMode>
using FloatCompare = Vec::Compare<uint8_t, float, kMode>;

TEST_P(Nodes, CompareHasAscendsModeNumbers) {
  EXPECT_EQ(each(side_by_side<bool, float, 2, FloatCompare<0>, FloatCompare<1>, FloatCompare<2>,
                              FloatCompare<3>, FloatCompare<4>, FloatCompare<5>>(),
                 DType::f32, {{1, 2, 3, kNan}, {2, 2, 2, 2}}),
            "1 0 0 0 | 0 0 1 0 | 0 1 0 0 | 1 1 0 0 | 0 1 1 0 | 1 0 1 1");
}

TEST_P(Nodes, PredicatesClassify) {
  const Numbers x = {1, kNan, -kInf};
  EXPECT_EQ((unary<Vec::IsNan, float16_t, bool>(x)), "0 1 0");
  EXPECT_EQ((unary<Vec::IsInf, float16_t, bool>(x)), "0 0 1");
  EXPECT_EQ((unary<Vec::IsFinite, double, bool>(x)), "1 0 0");
  EXPECT_EQ((unary<Vec::IsInf, float8_e4m3_t, bool>({448, kNan})), "0 0");
  EXPECT_EQ((unary<Vec::IsFinite, int, bool>({INT32_MAX})), "1");
}

TEST_P(Nodes, BitOperationsAreBitwiseOnData) {
  using T = uint8_t;
  EXPECT_EQ(
      each(side_by_side<T, T, 2, Vec::And<T>, Vec::Or<T>, Vec::Xor<T>, Vec::Ands<T>, Vec::Ors<T>>(),
           DType::u8, {{12}, {10}}),
      "8 | 14 | 6 | 8 | 14");
  EXPECT_EQ((unary<Vec::Not, T>({1})), "254");
  EXPECT_EQ((binary<Vec::Or, float>({3}, {-0.0})), "-3");
  EXPECT_EQ((binary<Vec::ShiftLeft, int8_t>({3, 1, 1}, {2, 8, -1})), "12 0 0");
  EXPECT_EQ((binary<Vec::ShiftRight, int8_t>({-8, -8, 8}, {2, 100, 8})), "-2 -1 0");
}

TEST_P(Nodes, BitOperationsAreLogicalOnMasks) {
  using Zero = MAKE_CONST(float, 0);
  using A = Bind<FloatCompare<Cmp::GT>, Load<0, float>, Zero>;
  using B = Bind<Vec::Copy<uint8_t>, Bind<FloatCompare<Cmp::GT>, Load<1, float>, Zero>>;
  using Dag = DAGSch<Elems<
      Store<0, bool, Bind<Vec::And<uint8_t>, A, B>>, Store<1, bool, Bind<Vec::Or<uint8_t>, A, B>>,
      Store<2, bool, Bind<Vec::Xor<uint8_t>, A, B>>, Store<3, bool, Bind<Vec::Not<uint8_t>, A>>>>;
  EXPECT_EQ(each(compile<Dag>(), DType::f32, {{0, 0, 1, 1}, {0, 1, 0, 1}}),
            "0 0 0 1 | 0 1 1 1 | 0 1 1 0 | 1 1 0 0");
}

}  // namespace
}  // namespace tiledag::test
