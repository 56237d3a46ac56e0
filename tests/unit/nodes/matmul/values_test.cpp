// What addmm, its gradient, matmul and linear compute, on every device.

#include <cmath>

#include <tiledag/dag/gradients/gradient.h>
#include <tiledag/runtime/call/kernel_state.h>
#include <tiledag/tiledag.h>

#include "oracle.h"
#include "support/cases/machines.h"

namespace tiledag::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr DType kProductDTypes[] = {DType::f32, DType::bf16, DType::f16, DType::f64};

class Products : public OnEachDevice {
 protected:
  /// The simulator and NVRTC are slow.
  static int cases(int on_cpu, int on_cuda) {
    return case_count(device().is_cuda() ? on_cuda : on_cpu);
  }
  Sample sample(DType dtype, const Dims& shape, Lying lying = Lying::by_rows) {
    return draw_sample(random_.choices, dtype, shape, lying, device());
  }
  Lying any_lying() { return static_cast<Lying>(random_.choices.below(3)); }
  static Tensor filled(float value, const Dims& shape) {
    return tensor(std::vector(detail::element_count(shape), value), shape);
  }

  RandomProducts random_ = {test_choices(1), device()};
};

TEST_P(Products, AddmmScalesAndAddsABroadcastInput) {
  const Tensor x = tensor<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  const Tensor y = tensor<float>({1, 0, 0, 1, 1, 1}, {3, 2});
  EXPECT_THAT(values_of<float>(ops::addmm(tensor<float>({100, 200}), x, y, 0.5, 2.0)),
              ElementsAre(58, 110, 70, 122));
}

TEST_P(Products, AddmmKeepsToTheBoundAroundEveryTileEdge) {
  for (int i = 0; i < cases(48, 8); ++i) {
    const auto lying = [&](int bit) {
      return i % 3 == 2 ? any_lying() : static_cast<Lying>(i >> bit & 1);
    };
    const int64_t m = random_.choices.one_in(8) ? 1 : random_.extent();
    const int64_t n = random_.extent();
    const int64_t k = random_.extent();
    const Lying x = lying(0);
    ASSERT_EQ(random_.check_addmm(kProductDTypes[(i + i / 4) % 4], m, n, k, x, lying(1)), "");
  }
}

TEST_P(Products, SoDoesASumOfOneTerm) {
  for (int i = 0; i < cases(6, 1); ++i)
    ASSERT_EQ(random_.check_addmm(DType::f32, 70, 70, 1, Lying::by_rows, Lying::by_rows), "");
}

TEST_P(Products, SoDoThePathsOfLargeProducts) {
  random_.machine = MachineSize::small;
  for (int i = 0; i < cases(20, 3); ++i) {
    const int64_t m = random_.extent();
    const int64_t n = random_.extent();
    const int64_t blocks = random_.choices.below(5);
    const int64_t k = random_.extent() + 64 * blocks;
    const Lying x = any_lying();
    ASSERT_EQ(random_.check_addmm(kProductDTypes[i % 4], m, n, k, x, any_lying()), "");
  }
}

TEST_P(Products, AddmmGradAndGradKeepToTheBound) {
  const Kernel forward = fuse([](Value input, Value x, Value y, Value beta, Value alpha) {
    return ops::addmm(input, x, y, beta, alpha);
  });
  for (int i = 0; i < cases(12, 3); ++i) {
    const DType dtype = kProductDTypes[(i + i / 6) % 4];
    const int64_t m = random_.extent();
    const int64_t n = random_.extent();
    const int64_t k = random_.extent();
    const Dims shapes[] = {{n}, {m, n}, {m, 1}, {1, n}, {1}, {}};
    const Sample dout = sample(dtype, {m, n}, any_lying());
    const Sample input = sample(dtype, shapes[i % 6]);
    const Sample x = sample(dtype, {m, k}, any_lying());
    const Sample y = sample(dtype, {k, n}, any_lying());
    const auto expect_gradients = [&](const auto& gradients) {
      SCOPED_TRACE(detail::describe_tensor(dtype, {m, n, k}));
      EXPECT_EQ(beyond_bound(gradients[0], 0.5 * dout.exact.summed_to(shapes[i % 6])), "");
      EXPECT_EQ(beyond_bound(gradients[1], -2 * exact_product(dout.exact, y.exact.transposed())),
                "");
      EXPECT_EQ(beyond_bound(gradients[2], -2 * exact_product(x.exact.transposed(), dout.exact)),
                "");
    };
    const std::vector<Tensor> all = {dout, input, x, y};
    expect_gradients(ops::addmm_grad(all[0], all[1], all[2], all[3], 0.5, -2.0));
    if (i % 3 != 1) continue;
    const Kernel backward(gradient_of(forward.graph({all[1], all[2], all[3]})));
    expect_gradients(backward(all, {0.5, -2.0}));
  }
}

TEST_P(Products, MatmulBroadcastsBatchesAndItsGradientsSumThem) {
  const Kernel forward = fuse([](Value x, Value y) { return ops::matmul(x, y); });
  const std::pair<Dims, Dims> batches[] = {{{2, 1}, {3}},    {{2, 3}, {}},           {{}, {3}},
                                           {{2, 3}, {2, 3}}, {{2, 1, 3}, {1, 2, 1}}, {{0}, {}}};
  for (int i = 0; i < cases(12, 3); ++i) {
    const DType dtype = kProductDTypes[i % 4];
    auto [x_shape, y_shape] = batches[i % 6];
    const int64_t m = random_.choices.between(1, 30);
    const int64_t n = random_.choices.between(1, 30);
    const int64_t k = random_.choices.between(1, 30);
    for (const int64_t extent : {m, k}) x_shape.push_back(extent);
    for (const int64_t extent : {k, n}) y_shape.push_back(extent);
    SCOPED_TRACE(to_string(x_shape) + to_string(y_shape));
    const Sample x = sample(dtype, x_shape, any_lying());
    const Sample y = sample(dtype, y_shape, any_lying());
    const Exact z = exact_product(x.exact, y.exact);
    EXPECT_EQ(beyond_bound(forward({x, y})[0], z), "");

    const Sample dz = sample(dtype, z.shape, any_lying());
    const std::vector<Tensor> factors = {x, y};
    const std::vector<Tensor> d = Kernel(gradient_of(forward.graph(factors)))({dz, x, y});
    EXPECT_EQ(beyond_bound(d[0], exact_product(dz.exact, y.exact.transposed()).summed_to(x_shape)),
              "");
    EXPECT_EQ(beyond_bound(d[1], exact_product(x.exact.transposed(), dz.exact).summed_to(y_shape)),
              "");
  }
}

TEST_P(Products, AVectorIsARowOrAColumnWhoseAxisIsDropped) {
  const Tensor v = tensor<float>({1, 2, 3});
  const Tensor dot = ops::matmul(v, v);
  EXPECT_EQ(dot.shape(), Dims());
  EXPECT_THAT(values_of<float>(dot), ElementsAre(14));
  const Tensor right = ops::matmul(tensor<float>({1, 0, 0, 0, 1, 1}, {2, 1, 3}), v);
  EXPECT_EQ(right.shape(), Dims({2, 1}));
  EXPECT_THAT(values_of<float>(right), ElementsAre(1, 5));
  const Tensor left = ops::matmul(v, tensor<float>({1, 0, 0, 0, 1, 1}, {1, 3, 2}));
  EXPECT_EQ(left.shape(), Dims({1, 2}));
  EXPECT_THAT(values_of<float>(left), ElementsAre(4, 3));
}

TEST_P(Products, LinearTakesATransposedWeightAndLeadingAxes) {
  const Sample x = sample(DType::bf16, {2, 9, 40});
  const Sample weight = sample(DType::bf16, {19, 40});
  const Sample bias = sample(DType::bf16, {19});
  const Sample dz = sample(DType::bf16, {2, 9, 19});
  const std::vector<Tensor> inputs = {x, weight, bias};
  const Kernel forward = fuse([](Value x, Value w, Value b) { return ops::linear(x, w, b); });
  EXPECT_EQ(beyond_bound(forward(inputs)[0],
                         exact_product(x.exact, weight.exact.transposed()) + bias.exact),
            "");
  const std::vector<Tensor> d = Kernel(gradient_of(forward.graph(inputs)))({dz, x, weight, bias});
  EXPECT_EQ(beyond_bound(d[0], exact_product(dz.exact, weight.exact)), "");
  EXPECT_EQ(beyond_bound(d[1], exact_product(dz.exact.transposed(), x.exact).summed_to({19, 40})),
            "");
  EXPECT_EQ(beyond_bound(d[2], dz.exact.summed_to({19})), "");
}

TEST_P(Products, SixteenBitsAreSummedInF32) {
  const std::vector<bfloat16_t> ones(4096, bfloat16_t(1.f));
  const Tensor sum = ops::addmm(tensor<bfloat16_t>({bfloat16_t(0.f)}), tensor(ones, {1, 4096}),
                                tensor(ones, {4096, 1}));
  EXPECT_EQ(static_cast<float>(values_of<bfloat16_t>(sum)[0]), 4096);
}

TEST_P(Products, ALongSumIsRoundedOnce) {
  // 2049 is no f16, so a sum that passed through the output between blocks would lose the 1.
  std::vector<float16_t> row(2049, float16_t(1.f));
  const Tensor ones = tensor(row);
  const auto spread = [&](const Dims& shape, const Dims& strides) {
    return Tensor::view(ones.data<float16_t>(), DType::f16, shape, strides, device());
  };
  const Tensor sum = ops::addmm(tensor<float16_t>({float16_t(-2048.f)}), spread({20, 2049}, {0, 1}),
                                spread({2049, 20}, {1, 0}));
  for (const float16_t value : values_of<float16_t>(sum)) ASSERT_EQ(static_cast<float>(value), 1);
}

TEST_P(Products, AZeroFactorIgnoresItsTermEvenIfThatIsNan) {
  const Tensor twos = filled(2, {3, 3});
  const Tensor nans = filled(NAN, {3, 3});
  EXPECT_THAT(values_of<float>(ops::addmm(nans, twos, twos, 0.0, 0.5)), Each(6));
  EXPECT_THAT(values_of<float>(ops::addmm(twos, nans, nans, 4.0, 0.0)), Each(8));

  const Kernel forward = fuse([](Value input, Value x, Value y, Value beta, Value alpha) {
    return ops::addmm(input, x, y, beta, alpha);
  });
  const Kernel backward(gradient_of(forward.graph({nans, nans, nans})));
  for (const Tensor& gradient : backward({nans, nans, nans, nans}, {0.0, 0.0}))
    EXPECT_THAT(values_of<float>(gradient), Each(0));
  for (const Tensor& gradient : ops::addmm_grad(nans, nans, nans, nans, 0.0, 0.0))
    EXPECT_THAT(values_of<float>(gradient), Each(0));
}

TEST_P(Products, InfinityMeetsNoPadding) {
  for (const int64_t m : {1, 5, 19}) {
    const Tensor product = ops::matmul(filled(INFINITY, {m, 19}), filled(INFINITY, {19, 21}));
    EXPECT_THAT(values_of<float>(product), Each(INFINITY));
    const Tensor turned = ops::linear(filled(INFINITY, {m, 19}), filled(INFINITY, {21, 19}));
    EXPECT_THAT(values_of<float>(turned), Each(INFINITY));
  }
}

TEST_P(Products, AnySizeMayBeZero) {
  const Tensor input = tensor<float>({1, 2});
  EXPECT_THAT(
      values_of<float>(ops::addmm(input, filled(0, {2, 0}), filled(0, {0, 2}), 3.0, INFINITY)),
      ElementsAre(3, 6, 3, 6));
  EXPECT_THAT(values_of<float>(ops::matmul(filled(0, {50, 0}), filled(0, {0, 40}))),
              AllOf(testing::SizeIs(2000), Each(0)));
  EXPECT_EQ(ops::addmm(input, filled(0, {0, 3}), filled(1, {3, 2})).shape(), Dims({0, 2}));
  EXPECT_EQ(ops::matmul(filled(1, {2, 3}), filled(0, {3, 0})).shape(), Dims({2, 0}));
}

TEST_P(Products, TheOutputMayBeInputOrAFactor) {
  const Sample input = sample(DType::f32, {21, 21});
  const Sample x = sample(DType::f32, {21, 21});
  const Tensor& sum = input;
  const Tensor& factor = x;
  ops::addmm.into(sum, sum, factor, factor);
  EXPECT_EQ(beyond_bound(sum, exact_product(x.exact, x.exact) + input.exact), "");
  const Sample y = sample(DType::f32, {21, 21});
  const Tensor& other = y;
  ops::matmul.into(factor, factor, other);
  EXPECT_EQ(beyond_bound(factor, exact_product(x.exact, y.exact)), "");
}

TEST_P(Products, ElementwiseWorkOnBothSidesJoinsOneKernel) {
  const Kernel layer = fuse([](Value x, Value q, Value scale, Value bias) {
    const Value sum = ops::linear(x, cast(q, DType::f32) * scale, bias);
    return std::array{max(sum, 0), sum};
  });
  for (const int64_t m : {1, 35}) {
    const Sample x = sample(DType::f32, {m, 45});
    const Sample q = sample(DType::i8, {37, 45});
    const Sample bias = sample(DType::f32, {37});
    std::vector<float> scales;
    Exact weight = q.exact;
    scales.reserve(37);
    for (int row = 0; row < 37; ++row) scales.push_back(std::ldexp(1.f, -row % 5));
    for (size_t i = 0; i < weight.values.size(); ++i) weight.values[i] *= scales[i / 45];
    const std::vector<Tensor> inputs = {x, q, tensor(scales, {37, 1}), bias};

    EXPECT_EQ(layer.plan(inputs).steps.size(), 1);
    const std::vector<Tensor> results = layer(inputs);
    Exact expected = exact_product(x.exact, weight.transposed()) + bias.exact;
    EXPECT_EQ(beyond_bound(results[1], expected), "");
    for (long double& value : expected.values) value = std::max(value, 0.0L);
    EXPECT_EQ(beyond_bound(results[0], expected), "");
  }
}

template <class T>
struct ReluAddmm {
  using Input = Bind<Vec::CopyInBrc<T>, Placeholder::In0<T>>;
  using X = Bind<Vec::CopyIn<T>, Placeholder::In1<T>>;
  using Y = Bind<Vec::CopyIn<T>, Placeholder::In2<T>>;
  using Sum = Bind<Vec::Addmm<T>, Input, X, Y, MAKE_CONST(float, 1), Placeholder::Var<float, 0>>;
  using OpDag = DAGSch<Elems<Bind<Vec::CopyOut<T>, Placeholder::Out0<T>, Bind<Vec::Relu<T>, Sum>>>>;
};

TEST_P(Products, ADagTypeHoldsTheNodeAndHasAGradient) {
  const Tensor input = tensor<float>({-100, 1});
  const Tensor x = tensor<float>({1, 2, 3}, {1, 3});
  const Tensor y = tensor<float>({1, 0, 0, 1, 1, 1}, {3, 2});
  EXPECT_THAT(values_of<float>(compile<ReluAddmm<float>>()({input, x, y}, {2.f})[0]),
              ElementsAre(0, 11));
  const std::vector<Tensor> d =
      compile<Grad<ReluAddmm<float>>>()({filled(1, {1, 2}), input, x, y}, {2.f});
  EXPECT_THAT(values_of<float>(d[0]), ElementsAre(0, 1));
  EXPECT_THAT(values_of<float>(d[1]), ElementsAre(0, 2, 2));
  EXPECT_THAT(values_of<float>(d[2]), ElementsAre(0, 2, 0, 4, 0, 6));
}

TEST_P(Products, AGradientHasAGradient) {
  // dx = 3 * dz @ y.T, so with g for dx: the gradient of dz is 3 * g @ y, and of y, 3 * g.T @ dz.
  const Kernel forward = fuse([](Value b, Value x, Value y) { return ops::addmm(b, x, y, 1, 3); });
  const std::vector<Tensor> inputs = {filled(0, {1}), filled(7, {1, 2}),
                                      tensor<float>({1, 2}, {2, 1})};
  const Graph dx = gradient_of(forward.graph(inputs), {.inputs = {{1}}});
  const std::vector<Tensor> d = Kernel(gradient_of(dx, {.inputs = {{0, 3}}}))(
      {tensor<float>({1, 10}, {1, 2}), filled(5, {1, 1}), inputs[0], inputs[1], inputs[2]});
  EXPECT_THAT(values_of<float>(d[0]), ElementsAre(63));
  EXPECT_THAT(values_of<float>(d[1]), ElementsAre(15, 150));
}

TILEDAG_ON_EACH_DEVICE(Products);

TEST(ProductErrors, ShowTheShapesThatDoNotFit) {
  const auto half = [](const Dims& shape) { return Tensor::empty(shape, DType::f16); };
  EXPECT_THAT(error_of([&] { ops::addmm(half({5}), half({4, 3}), half({2, 5})); }),
              HasSubstr("cannot multiply x f16[4,3] by y f16[2,5] and add input f16[5]: the summed "
                        "axis is 3 in x and 2 in y"));
  EXPECT_THAT(error_of([&] { ops::addmm(half({4}), half({4, 3}), half({3, 5})); }),
              AllOf(testing::StartsWith("addmm: cannot"),
                    HasSubstr("input f16[4]: input does not broadcast")));
  EXPECT_THAT(error_of([&] { ops::addmm(half({2, 4, 5}), half({4, 3}), half({3, 5})); }),
              HasSubstr("input does not broadcast"));
  EXPECT_THAT(error_of([&] { ops::addmm(half({5}), half({3}), half({3, 5})); }),
              HasSubstr("x and y must be matrices"));
  EXPECT_THAT(
      error_of([&] { ops::addmm_grad(half({4, 5}), half({4}), half({4, 3}), half({3, 5})); }),
      HasSubstr("input does not broadcast"));
  EXPECT_THAT(
      error_of([&] { ops::addmm_grad(half({1, 5}), half({5}), half({4, 3}), half({3, 5})); }),
      AllOf(HasSubstr("[1,5]"), HasSubstr("[4,5]")));
  EXPECT_THAT(error_of([&] { ops::matmul(half({2, 4, 3}), half({3, 3, 5})); }),
              HasSubstr("batch axes do not broadcast"));
  EXPECT_THAT(error_of([&] { ops::matmul(half({}), half({3})); }), HasSubstr("at least one axis"));
  EXPECT_THAT(error_of([&] { ops::linear(half({4, 3}), half({3, 5})); }),
              AllOf(testing::StartsWith("linear: "), HasSubstr("3 in input and 5 in weight")));
  EXPECT_THAT(error_of([&] { ops::matmul(half({3}), Tensor::empty({3}, DType::f32)); }),
              AllOf(HasSubstr("f16"), HasSubstr("f32")));
}

}  // namespace
}  // namespace tiledag::test
