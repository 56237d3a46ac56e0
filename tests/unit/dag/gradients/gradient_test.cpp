#include <support/devices.h>

#include <cmath>
#include <limits>

#include <tiledag/dag/text/graph_text.h>
#include <tiledag/tiledag.h>

namespace tiledag::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;
using testing::IsNan;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

class Gradients : public OnEachDevice {
 protected:
  static Tensor floats(const std::vector<float>& values) { return tensor<float>(values); }

  static Tensor ones_like(const TensorSpec& spec) {
    return tensor<float>(std::vector<float>(detail::element_count(spec.shape), 1), spec.shape);
  }

  /// The gradients of the sum of a graph's f32 outputs, one after the other.
  static std::vector<float> slopes(const Graph& graph, const std::vector<Tensor>& inputs,
                                   const CallOptions& options = {}) {
    std::vector<Tensor> operands;
    for (const TensorSpec& output : Kernel(graph).plan(inputs, options).outputs) {
      operands.push_back(ones_like(output));
    }
    operands.insert(operands.end(), inputs.begin(), inputs.end());
    std::vector<float> all;
    for (const Tensor& gradient : Kernel(gradient_of(graph))(operands, {}, options)) {
      for (const float value : values_of<float>(gradient)) all.push_back(value);
    }
    return all;
  }

  template <class Function>
  static std::vector<float> slopes(Function function, const std::vector<Tensor>& inputs) {
    return slopes(fuse(function).graph(inputs), inputs);
  }
};

TEST_P(Gradients, ABranchNotTakenAddsZero) {
  const Tensor x = floats({-1, 0, 4});
  EXPECT_THAT(slopes([](Value a) { return select(a > 0, sqrt(a), 0); }, {x}),
              ElementsAre(0, 0, 0.25));
  const auto shared_chain = [](Value a) {
    const Value root = sqrt(a);
    return select(a > 0, root * root * root, a) + select(a > 1, 8 / root, 0);
  };
  EXPECT_THAT(slopes(shared_chain, {x}), ElementsAre(1, 1, 2.5));
  EXPECT_THAT(slopes([](Value a) { return max(1 / abs(a) * -1, -0.5); }, {x}),
              ElementsAre(0, 0, 0.0625));
}

TEST_P(Gradients, ABranchNotTakenAddsZeroUnderBroadcastingAndSums) {
  const Tensor gate = tensor<float>({0, 1, 0, 1}, {2, 2});
  EXPECT_THAT(
      slopes([](Value g, Value b) { return select(g > 0, sqrt(b), 0); }, {gate, floats({-1, 4})}),
      ElementsAre(0, 0, 0, 0, 0, 0.5));
  const auto norm = [](Value a) {
    const Value total = sum(sqrt(a), {1});
    return select(total > 0, total, 0);
  };
  EXPECT_THAT(slopes(norm, {tensor<float>({-1, 0, 1, 4}, {2, 2})}), ElementsAre(0, 0, 0.5, 0.25));
}

TEST_P(Gradients, ABranchThatIsTakenKeepsItsNan) {
  EXPECT_THAT(slopes([](Value a) { return select(a < 0, sqrt(a), 0); }, {floats({-1})}),
              ElementsAre(IsNan()));
}

TEST_P(Gradients, KinksArePyTorchs) {
  const Tensor x = floats({-2, 0, 2});
  const Tensor zeros = floats({0, 0, 0});
  EXPECT_THAT(slopes([](Value a) { return abs(a); }, {x}), ElementsAre(-1, 0, 1));
  EXPECT_THAT(slopes([](Value a, Value b) { return max(a, b) + 8 * min(a, b); }, {x, zeros}),
              ElementsAre(8, 4.5, 1, 1, 4.5, 8));
  EXPECT_THAT(slopes([](Value a) { return amax(a); }, {floats({3, 1, 3, 3, 3})}),
              ElementsAre(0.25, 0, 0.25, 0.25, 0.25));
  EXPECT_THAT(slopes([](Value a) { return prod(a, {1}); },
                     {tensor<float>({2, 3, 4, 2, 0, 4, 0, 0, 4}, {3, 3})}),
              ElementsAre(12, 8, 6, 0, 8, 0, 0, 0, 0));
  EXPECT_THAT(slopes([](Value a, Value b) { return pow(a, b); }, {zeros, floats({0, 1, 2})}),
              ElementsAre(0, 1, 0, 0, 0, 0));
  EXPECT_THAT(slopes([](Value a, Value b) { return copysign(a, b); }, {x, floats({-1, -1, -1})}),
              ElementsAre(1, 0, -1, 0, 0, 0));
  EXPECT_THAT(slopes([](Value a, Value b) { return floor_mod(a, b) + floor_div(a, b); },
                     {floats({-7, 6}), floats({3, 3})}),
              ElementsAre(1, 1, 3, -2));
}

TEST_P(Gradients, AProductWithZerosHasItsSecondDerivative) {
  const Tensor x = tensor<float>({2, 0, 4, 0, 0, 4}, {2, 3});
  const Graph first = gradient_of(fuse([](Value a) { return prod(a, {1}); }).graph({x}));
  // Of ab + bc + ca: by each row's weight, then by x.
  EXPECT_THAT(slopes(first, {floats({1, 1}), x}), ElementsAre(8, 0, 4, 6, 2, 4, 4, 0));
}

TEST_P(Gradients, SlopesHoldInTheTails) {
  const auto functions = [](Value a, Value b, Value c, Value d, Value e) {
    return std::vector{tanh(a), sigmoid(b), erf(c), asinh(d), expm1(e)};
  };
  const double c = 8.7F;
  EXPECT_THAT(slopes(functions, {floats({20, -kInfinity}), floats({30, -30}),
                                 floats({8.7F, kInfinity}), floats({-1e30F, 0}), floats({-30, 0})}),
              ElementsAre(FloatEq(std::pow(std::cosh(20.0), -2)), 0, FloatEq(std::exp(-30.0)),
                          FloatEq(std::exp(-30.0)), FloatEq(M_2_SQRTPI * std::exp(-c * c)), 0,
                          FloatEq(1e-30F), 1, FloatEq(std::exp(-30.0)), 1));
}

TEST_P(Gradients, AFormulaMayGiveItsOwn) {
  const Tensor x = floats({1.5, -2.25});
  EXPECT_THAT(slopes([](Value a) { return a * detach(a); }, {x}), ElementsAre(1.5, -2.25));
  const auto straight_through = [](Value a) { return with_gradient(round(a), a); };
  EXPECT_THAT(values_of<float>(fuse(straight_through)({x})[0]), ElementsAre(2, -2));
  EXPECT_THAT(slopes(straight_through, {x}), Each(1));
  EXPECT_THAT(slopes([](Value a, Value b) { return with_slopes(a + b, {{a, 3}, {b, a}}); },
                     {x, floats({0})}),
              ElementsAre(3, 3, -0.75));
}

TEST_P(Gradients, NarrowFloatsAreRoundedOnce) {
  // A sum in bf16 would stop at 256, and 300 * 300 is past f16.
  const Tensor x = tensor(std::vector<bfloat16_t>(1000, 1.0F));
  const Tensor b = tensor<bfloat16_t>({1.0F}, {});
  const Kernel sum_grad(gradient_of(fuse([](Value p, Value q) { return p * q; }).graph({x, b})));
  EXPECT_EQ(float(values_of<bfloat16_t>(sum_grad({x, x, b})[1])[0]), 1000);

  using X = Bind<Vec::CopyIn<float16_t>, Placeholder::In0<float16_t>>;
  using Tiny = Bind<Vec::Divs<float16_t>, X, MAKE_CONST(float, 300)>;
  using Y = Bind<Vec::Muls<float16_t>, Tiny, MAKE_CONST(float, 300)>;
  using Dag = DAGSch<Elems<Bind<Vec::CopyOut<float16_t>, Placeholder::Out0<float16_t>, Y>>>;
  const Tensor h = tensor<float16_t>({300.0F});
  EXPECT_EQ(float(values_of<float16_t>(compile<Grad<Dag>>()({h, h})[0])[0]), 300);
}

template <int kIndex, class T = float>
using Read = Bind<Vec::CopyIn<T>, Placeholder::In<kIndex, T>>;
template <int kIndex, class Result, class T = float>
using Write = Bind<Vec::CopyOut<T>, Placeholder::Out<kIndex, T>, Result>;

struct ScaledRowSums {
  using Sum = Bind<Vec::ReduceSumOp<float>, Bind<Vec::Mul<float>, Read<0>, Read<0>>>;
  using Scaled = Bind<Vec::Muls<float>, Sum, Placeholder::Var<float, 0>>;
  using OpDag = DAGSch<Elems<Write<0, Bind<Vec::Mul<float>, Scaled, Read<1>>>>>;
};

TEST_P(Gradients, ADagTakesTheCallsAxesAndVars) {
  const Kernel backward = compile<Grad<ScaledRowSums::OpDag>>();
  const Tensor x = tensor<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  for (const bool keepdim : {false, true}) {
    const Dims rows = keepdim ? Dims{2, 1} : Dims{2};
    const std::vector<Tensor> gradients =
        backward({tensor<float>({1, 10}, rows), x, tensor<float>({1, -1}, rows)}, {0.5},
                 {.axes = {1}, .keepdim = keepdim});
    EXPECT_THAT(values_of<float>(gradients[0]), ElementsAre(1, 2, 3, -40, -50, -60));
    EXPECT_THAT(values_of<float>(gradients[1]), ElementsAre(7, 385));
    EXPECT_EQ(gradients[1].shape(), rows);
  }
}

TEST_P(Gradients, MasksIntegersAndIgnoredInputsHaveNone) {
  using Mask = Bind<Vec::CopyIn<uint8_t>, Placeholder::In0<uint1_t>>;
  using Count = Bind<Vec::Cast<float, int32_t, Round::RINT>, Read<1, int32_t>>;
  using Scale = Placeholder::In3<float, Placeholder::ScalarAttr<true>>;
  using Y = Bind<Vec::Select<uint8_t, float, SelectMode::TENSOR_TENSOR>, Mask,
                 Bind<Vec::Muls<float>, Count, Scale>, Bind<Vec::Relu<float>, Read<4>>>;
  using Dag = DAGSch<Elems<Write<0, Read<1, int32_t>, int32_t>, Write<1, Y>>>;
  const std::vector<Tensor> gradients = compile<Grad<Dag>>()(
      {floats({1, 2, 4, 8}), tensor<uint8_t>({0b0011}), tensor<int32_t>({10, 100, 7, 7}),
       floats({0}), tensor<float>({5}, {1, 1}), floats({1, 1, 0, 1})});
  ASSERT_EQ(gradients.size(), 2U);
  EXPECT_EQ(gradients[0].shape(), (Dims{1, 1}));
  EXPECT_THAT(values_of<float>(gradients[0]), ElementsAre(210));
  EXPECT_THAT(values_of<float>(gradients[1]), ElementsAre(0, 0, 0, 8));
}

TEST_P(Gradients, AFillTakesItsShapeFromTheGradient) {
  using Dag = DAGSch<Elems<Write<0, Placeholder::In0<float, Placeholder::ScalarAttr<true>>>>>;
  EXPECT_THAT(values_of<float>(compile<Grad<Dag>>()({floats({1, 2, 4}), floats({9})})[0]),
              ElementsAre(7));
}

TEST_P(Gradients, AnEmptyBroadcastGivesZeros) {
  EXPECT_THAT(slopes([](Value a, Value b) { return a * b; },
                     {tensor<float>({}, {0, 3}), floats({1, 2, 3})}),
              ElementsAre(0, 0, 0));
}

TEST_P(Gradients, ThatOfThresholdIsThresholdGrad) {
  const Tensor x = floats({0.5, 1, 2, NAN, -kInfinity});
  const Tensor grad = floats({kInfinity, NAN, -0.0F, 3, 4});
  const Graph forward = fuse([](Value a) { return select(a <= 1, 20, a); }).graph({x});
  EXPECT_EQ(download(Kernel(gradient_of(forward))({grad, x})[0]).bits,
            download(ops::threshold_grad_v2_d(grad, x, 1.0)).bits);
}

TILEDAG_ON_EACH_DEVICE(Gradients);

const TensorSpec kMatrix(DType::f32, {4, 3});

TEST(BackwardGraph, TakesAChoiceOfOperands) {
  const Graph graph =
      fuse([](Value a, Value b) { return std::tuple(a * b, a + 3 * b); }).graph({kMatrix, kMatrix});
  const Tensor two = tensor_of<float>({2}, {1});
  const std::vector<Tensor> gradients =
      Kernel(gradient_of(graph, {.outputs = {{1}}, .inputs = {{1, 0}}}))({two, two, two});
  EXPECT_THAT(values_of<float>(gradients[0]), ElementsAre(6));
  EXPECT_THAT(values_of<float>(gradients[1]), ElementsAre(2));
}

TEST(BackwardGraph, RefusesWhatHasNoGradient) {
  const TensorSpec counts(DType::i32, {3});
  const Graph graph = fuse([](Value a, Value n) { return a * n; }).graph({kMatrix, counts});
  EXPECT_THAT(error_of([&] { gradient_of(graph, {.inputs = {{1}}}); }), HasSubstr("in1 is i32"));
  EXPECT_THAT(error_of([&] { gradient_of(graph, {.inputs = {{2}}}); }), HasSubstr("no input 2"));
  EXPECT_THAT(error_of([&] { gradient_of(graph, {.outputs = {{0, 0}}}); }), HasSubstr("twice"));
  EXPECT_THAT(error_of([&] { gradient_of(fuse([](Value n) { return -n; }).graph({counts})); }),
              HasSubstr("a gradient needs a float"));
  EXPECT_THAT(error_of([&] {
                Kernel(gradient_of(graph)).plan({TensorSpec(DType::f32, {3}), kMatrix, counts});
              }),
              HasSubstr("grad_out0 f32[3] must have the shape of the output"));
}

TEST(BackwardGraph, SurvivesAGraphFile) {
  const Graph backward = graph_of<Grad<Grad<ScaledRowSums>>>();
  EXPECT_THAT(backward.text(), HasSubstr("ScaledRowSums_grad_grad"));
  EXPECT_EQ(Graph(detail::parse_graph(backward.text(), "text")).text(), backward.text());
}

TEST(BackwardGraph, AnOwnGradientCostsTheForwardKernelNothing) {
  const auto source = [](const Kernel& kernel) { return kernel.inspect(Stage::cuda, {kMatrix}); };
  EXPECT_EQ(source(fuse([](Value a) { return with_slope(a + 1, a, exp(a) * sum(a)); })),
            source(fuse([](Value a) { return a + 1; })));
}

TEST(BackwardGraph, SumsOnlyWhatWasBroadcastAndInTheSamePass) {
  const TensorSpec x(DType::bf16, {64, 1024});
  const TensorSpec bias(DType::bf16, {1024});
  const Kernel forward = fuse([](Value a, Value b) { return (a + b) * erfc(-(a + b)); });
  const Kernel backward(gradient_of(forward.graph({x, bias})));
  EXPECT_EQ(backward.plan({x, x, x}).schedule, "flat");
  EXPECT_EQ(backward.plan({x, x, x}).steps.size(), 1U);
  const Plan plan = backward.plan({x, x, bias});
  // A second step may add up the first one's partial sums.
  EXPECT_LE(plan.steps.size(), 2U);
  for (size_t i = 1; i < plan.steps.size(); ++i) {
    for (const auto& [name, fact] : plan.steps[i].details) {
      EXPECT_THAT(name + fact, testing::Not(HasSubstr("grad_out0")));
    }
  }
}

}  // namespace
}  // namespace tiledag::test
