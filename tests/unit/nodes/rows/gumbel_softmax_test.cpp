#include <tiledag/tiledag.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "arrays.h"
#include "support/philox.h"

namespace tiledag::test {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;
using testing::Pointwise;

constexpr bool kHard = true;

class GumbelSoftmax : public OnEachDevice {
 protected:
  static Tensor of(const Doubles& values, const Dims& shape, DType dtype = DType::f32) {
    return upload(elements_of(values, dtype, shape), device());
  }
  static Tensor row(const Doubles& values, DType dtype = DType::f32) {
    return of(values, {std::ssize(values)}, dtype);
  }
  /// A view of one row, `count` times.
  static Tensor repeated(const Tensor& row, int64_t count) {
    return Tensor::view(row.data(), row.dtype(), {count, row.size()}, {0, 1}, device());
  }

  /// The hard row and the soft row, with no noise.
  static std::array<Doubles, 2> noiseless(const Doubles& x, double tau = 1,
                                          DType dtype = DType::f32) {
    const Results<Tensor> y =
        ops::gumbel_softmax(row(x, dtype), tau, kHard, -1, {}, {}, of({0}, {}), true);
    return {doubles_of(y[0]), doubles_of(y[1])};
  }

  /// How often each class is drawn.
  static Doubles tally(const Tensor& samples) {
    return doubles_of(fuse([](Value y) { return sum(cast(y, DType::f32), {0}); })({samples})[0]);
  }
};
TILEDAG_ON_EACH_DEVICE(GumbelSoftmax);

// The noise of seed 2024 from offset 5. No release may change it.
const Doubles kStoredNoise = {
    0x1.7cb9ep-3,   0x1.1d3c3ep+1, 0x1.0e43a4p-2, 0x1.2f621ep-1,  -0x1.1a1902p+0, 0x1.af10f4p+0,
    -0x1.ececb4p-1, 0x1.c9947p-1,  0x1.4298b6p-2, -0x1.788aeap-2, -0x1.4c02d4p-2, -0x1.61947p+0,
    0x1.9fdfb6p-3,  0x1.e669e8p-1, 0x1.cd3204p+0, 0x1.c6a1cp-2,   0x1.680acap-2,  -0x1.6a5f62p-5,
    -0x1.510304p+0, 0x1.e9f3bcp+2, 0x1.98c60ap-4, 0x1.96405ap-1,  0x1.19f248p-1,  -0x1.9e483cp-3};

TEST_P(GumbelSoftmax, ASeedGivesItsStoredNoise) {
  for (size_t i = 0; i < kStoredNoise.size(); ++i)
    EXPECT_NEAR(kStoredNoise[i], -std::log(-std::log(double{stream_uniform(2024, 5 + i)})), 3e-7);
  // In f64, a change to the last bit of any noise moves its result by more than 3e-9 of itself.
  const Tensor x = row(Doubles(kStoredNoise.size()), DType::f64);
  const Doubles y = doubles_of(ops::gumbel_softmax(x, 1, false, -1, 2024, 5));
  long double total = 0;
  for (const double noise : kStoredNoise) total += std::exp(noise);
  for (size_t i = 0; i < y.size(); ++i)
    EXPECT_NEAR(y[i], static_cast<double>(std::exp(kStoredNoise[i]) / total), 1e-14 * y[i]);
  const Kernel written_out = fuse([](Value x) { return -log(-log(uniform(x, 2024, 5))); });
  EXPECT_EQ(doubles_of(written_out({x})[0]), kStoredNoise);
}

TEST_P(GumbelSoftmax, FastMathLeavesTheNoiseAlone) {
  const Tensor x = row(Doubles(kStoredNoise.size()), DType::f64);
  const auto sample = [](Value x) -> Value {
    return ops::gumbel_softmax(x, 1, false, -1, 2024, 5);
  };
  EXPECT_EQ(doubles_of(fuse(sample, {.fast_math = true})({x})[0]),
            doubles_of(fuse(sample)({x})[0]));
}

TEST_P(GumbelSoftmax, EachCallDiffersWithNoSeed) {
  const Tensor x = row(Doubles(4));
  EXPECT_NE(doubles_of(ops::gumbel_softmax(x)), doubles_of(ops::gumbel_softmax(x)));
  const Kernel fused = fuse([](Value x) -> Value { return ops::gumbel_softmax(x); });
  EXPECT_NE(doubles_of(fused({x})[0]), doubles_of(fused({x})[0]));
}

TEST_P(GumbelSoftmax, LargeLogitsDoNotSwallowTheNoise) {
  const Tensor logits = row({1e8, 1e8, -INFINITY, -INFINITY});
  EXPECT_THAT(tally(ops::gumbel_softmax(repeated(logits, 4096), 1, kHard, -1, 7)),
              ElementsAre(DoubleNear(2048, 130), DoubleNear(2048, 130), 0, 0));
}

TEST_P(GumbelSoftmax, TheLowestIndexWinsATie) {
  EXPECT_THAT(noiseless({-INFINITY, 1e4, 1e4, -INFINITY}),
              ElementsAre(ElementsAre(0, 1, 0, 0), ElementsAre(0, 0.5, 0.5, 0)));
}

TEST_P(GumbelSoftmax, ARowWithANanOrOfOnlyMinusInfinityGivesNan) {
  EXPECT_THAT(noiseless({1, 2, NAN, 0}), Each(Each(IsNan())));
  EXPECT_THAT(noiseless(Doubles(4, -INFINITY)), Each(Each(IsNan())));
}

TEST_P(GumbelSoftmax, NoTauAndNoLogitOverflows) {
  for (const double tau : {1e-3, 1e-40, 1e-300, 5e-324})
    EXPECT_THAT(noiseless({-65504, 65504, 65472, 0}, tau, DType::f16),
                Each(ElementsAre(0, 1, 0, 0)));
  EXPECT_THAT(noiseless({0, 1e-45, 0, 0}, 1e-60)[1], ElementsAre(0, 1, 0, 0));
  EXPECT_THAT(noiseless({-3e38, -INFINITY, 1, -INFINITY}, 1e300)[1], ElementsAre(0.5, 0, 0.5, 0));
  EXPECT_THAT(noiseless({0, 1e-300}, 5e-324, DType::f64)[1], ElementsAre(0, 1));
}

TEST_P(GumbelSoftmax, AHugeTauWeighsLogitsWhoseDifferenceOverflows) {
  const double least = 1 / (1 + std::exp(6));
  for (const auto& [dtype, unit] : {std::pair{DType::f32, 1e38}, {DType::f64, 5e307}}) {
    const auto expected = ElementsAre(DoubleNear(least, 1e-8), DoubleNear(1 - least, 1e-7));
    const Doubles x = {-3 * unit, 3 * unit};
    EXPECT_THAT(noiseless(x, unit, dtype), ElementsAre(ElementsAre(0, 1), expected));
    const Kernel kernel =
        fuse([tau = unit](Value x) -> Value { return ops::gumbel_softmax(x, tau, false, -1, 1); });
    const detail::Elements logits = elements_of(x, dtype, {2});
    const Graph graph = kernel.graph({TensorSpec(dtype, {2})});
    EXPECT_THAT(doubles_of(detail::interpret(graph.flat(), {&logits, 1})[0]), expected);
  }
}

TEST_P(GumbelSoftmax, RankZeroGivesOneAndAnEmptyTensorNothing) {
  const Tensor y = ops::gumbel_softmax(of({-3}, {}));
  EXPECT_TRUE(y.shape().empty());
  EXPECT_THAT(doubles_of(y), ElementsAre(1));
  EXPECT_EQ(ops::gumbel_softmax(of({}, {3, 0})).shape(), (Dims{3, 0}));
}

TEST_P(GumbelSoftmax, RefusesABadTauAxisOrNoise) {
  const Tensor x = of(Doubles(6), {2, 3}, DType::f16);
  for (const double tau : Doubles{0, -1, INFINITY, NAN})
    EXPECT_THAT(error_of([&] { ops::gumbel_softmax(x, tau); }),
                HasSubstr("gumbel_softmax: tau must be positive and finite"));
  EXPECT_EQ(error_of([&] { ops::gumbel_softmax(x, 1, false, 2); }),
            "gumbel_softmax: axis must be inside [-2, 1] for x f16[2,3], but is 2");
  EXPECT_THAT(error_of([&] { ops::gumbel_softmax(x, 1, false, 0, {}, {}, row({1, 2})); }),
              HasSubstr("cannot broadcast x f16[2,3] with noise f32[2]"));
  EXPECT_THAT(error_of([&] { ops::gumbel_softmax(x, 1, false, 0, {}, {}, of({1}, {1, 1, 1})); }),
              HasSubstr("noise must broadcast to x f16[2,3]"));
}

TEST_P(GumbelSoftmax, TheGradientHasTheDocumentedValue) {
  const Tensor dout = row({1, 2, 4});
  EXPECT_THAT(doubles_of(ops::gumbel_softmax_grad(dout, row({0.125, 0.25, 0.625}), 0.5)),
              ElementsAre(-0.53125, -0.5625, 1.09375));
  EXPECT_THAT(doubles_of(ops::gumbel_softmax_grad(dout, row({0, 1, 0}), 1e-60)), Each(0));
}

template <class T>
struct SampleOfDoubled {
  using X = Bind<Vec::CopyIn<T>, Placeholder::In0<T>>;
  using Y = Bind<Vec::GumbelSoftmax<T>, Bind<Vec::Add<T>, X, X>>;
  using OpDag = DAGSch<Elems<Bind<Vec::CopyOut<T>, Placeholder::Out0<T>, Bind<Vec::Neg<T>, Y>>>>;
};

TEST_P(GumbelSoftmax, ADagTypeTakesItsAttributesWithTheCallAndIsStraightThrough) {
  const Tensor x = of({0, 1, 2, 0.5, 0, -1}, {3, 2});
  const Tensor dy = of({1, 2, 4, 0, -1, 3}, {3, 2});
  const CallOptions options = {
      .attributes = {{"tau", 0.5}, {"hard", true}, {"axis", 0}, {"seed", 9}}};
  const Results<Tensor> plain =
      ops::gumbel_softmax(of({0, 2, 4, 1, 0, -2}, {3, 2}), 0.5, kHard, 0, 9, 0, {}, true);
  const auto times = [](double factor, Doubles values) {
    for (double& value : values) value *= factor;
    return values;
  };

  const Kernel kernel = compile<SampleOfDoubled<float>>();
  EXPECT_EQ(doubles_of(kernel({x}, {}, options)[0]), times(-1, doubles_of(plain[0])));
  EXPECT_EQ(kernel.plan({x}, options).steps.size(), 1);
  EXPECT_THAT(doubles_of(compile<Grad<SampleOfDoubled<float>>>()({dy, x}, {}, options)[0]),
              Pointwise(DoubleNear(1e-6),
                        times(-2, doubles_of(ops::gumbel_softmax_grad(dy, plain[1], 0.5, 0)))));
  EXPECT_THAT(error_of([&] { compile<Grad<SampleOfDoubled<float>>>()({dy, x}); }),
              HasSubstr("cannot repeat the forward call's noise"));
  EXPECT_THAT(error_of([&] { kernel({x}, {}, {.attributes = {{"tau", -2}}}); }),
              HasSubstr("tau must be positive and finite, but is -2"));
}

TEST_P(GumbelSoftmax, ARowTooLongToHoldStillSumsToOne) {
  const int64_t length = device() == Device::cpu() ? 1'100'003 : 20'004;
  Doubles x(length, -INFINITY);
  std::fill(x.begin() + length / 3, x.end(), 3);
  const Results<Tensor> y = ops::gumbel_softmax(row(x), 2, kHard, 0, 11, 1, {}, true);
  const std::vector<float> hard = values_of<float>(y[0]);
  const std::vector<float> soft = values_of<float>(y[1]);
  EXPECT_NEAR(std::accumulate(soft.begin(), soft.end(), 0.0), 1, 5e-7);
  EXPECT_EQ(std::ranges::count(soft, 0), length / 3);
  EXPECT_EQ(std::ranges::count(hard, 0), length - 1);
  EXPECT_EQ(hard[std::ranges::max_element(soft) - soft.begin()], 1);
}

// The two rarest classes are drawn about 325 and 43 times in a million.
const Doubles kLogits = {0, -3, -8, -10};
constexpr int64_t kDraws = 1'000'000;
/// With 3 degrees of freedom, chance passes this once in 100,000 times.
constexpr double kChiSquareLimit = 25.9;

double chi_square(const Doubles& counts) {
  double total = 0;
  for (const double logit : kLogits) total += std::exp(logit);
  double statistic = 0;
  for (size_t i = 0; i < kLogits.size(); ++i) {
    const double expected = kDraws * std::exp(kLogits[i]) / total;
    statistic += (counts[i] - expected) * (counts[i] - expected) / expected;
  }
  return statistic;
}

TEST_P(GumbelSoftmax, HardSamplesFollowSoftmaxUnlessTheNoiseIsNarrowed) {
  const Kernel narrowed = fuse([](Value x) -> Value {
    const Value u = uniform(x, 1, 0, x.dtype());
    return ops::gumbel_softmax(x, 1, kHard, -1, 0, 0, cast(-log(-log(u)), x.dtype()));
  });
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Tensor logits = row(kLogits, dtype);
    const Tensor x = repeated(logits, kDraws);
    EXPECT_LT(chi_square(tally(ops::gumbel_softmax(x, 1, kHard, -1, 1))), kChiSquareLimit);
    if (device() == Device::cpu()) {
      EXPECT_GT(chi_square(tally(narrowed({x})[0])), kChiSquareLimit);
    }
  }
}

}  // namespace
}  // namespace tiledag::test
