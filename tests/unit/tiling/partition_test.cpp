#include <numeric>
#include <ranges>

#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/runtime/pipeline.h>
#include <tiledag/tiledag.h>

#include "support/cases/random_case.h"
#include "support/devices.h"

namespace tiledag::test {
namespace {

using testing::ElementsAre;

class Partitioning : public OnEachDevice {
 protected:
  static size_t kernel_count(const Kernel& kernel, const std::vector<Dims>& shapes) {
    SpecList inputs;
    for (const Dims& shape : shapes) inputs.emplace_back(DType::f32, shape, Dims(), device());
    return kernel.plan(inputs).steps.size();
  }
};

TEST_P(Partitioning, SeveralReductionsAlongTheSameRowsAreOneKernel) {
  const Kernel softmax = fuse([](const Value& x) {
    const Value powers = exp(x - amax(x, {-1}, true));
    return powers / sum(powers, {-1}, true);
  });
  EXPECT_EQ(kernel_count(softmax, {{4096, 128}}), 1);
}

TEST_P(Partitioning, AFullOutputSharesAReductionsKernel) {
  const Kernel kernel = fuse([](const Value& x) { return std::tuple(x * 2, sum(x * 2, {1})); });
  EXPECT_EQ(kernel_count(kernel, {{4096, 128}}), 1);
}

TEST_P(Partitioning, ReductionsOverDifferentAxesAreSplit) {
  const Kernel kernel =
      fuse([](const Value& x) { return x - sum(x, {0}, true) - sum(x, {1}, true); });
  EXPECT_EQ(kernel_count(kernel, {{2, 3}}), 2);
  const Tensor x = tensor<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  EXPECT_THAT(values_of<float>(kernel({x})[0]), ElementsAre(-10, -11, -12, -16, -17, -18));
}

TEST_P(Partitioning, AnInputOutlivesTheOutputThatOverwritesIt) {
  // The second output has another shape, so a later kernel reads x again.
  const Kernel kernel =
      fuse([](const Value& x, const Value& y) { return std::tuple(x + 1, x * y); });
  const Tensor x = tensor<float>({1, 2});
  const Tensor products = Tensor::empty({2, 2}, DType::f32, device());
  kernel.into({x, products}, {x, tensor<float>({10, 100}, {2, 1})});
  EXPECT_THAT(values_of<float>(x), ElementsAre(2, 3));
  EXPECT_THAT(values_of<float>(products), ElementsAre(10, 20, 100, 200));
}

TEST_P(Partitioning, ALongGraphIsCutIntoKernelsOfBoundedSize) {
  constexpr int kRounds = 1200;
  const Kernel kernel = fuse([](const Value& x) {
    Value y = x;
    for (int i = 0; i < kRounds; ++i) y = (y ^ (y >> 3)) + x;
    return y;
  });
  const Tensor x = tensor<uint32_t>({1, 77});
  EXPECT_EQ(kernel.plan({x}).steps.size(), 2);
  std::vector<uint32_t> expected;
  for (const uint32_t start : {1, 77}) {
    uint32_t y = start;
    for (int i = 0; i < kRounds; ++i) y = (y ^ (y >> 3)) + start;
    expected.push_back(y);
  }
  kernel.into({x}, {x});
  EXPECT_EQ(values_of<uint32_t>(x), expected);
}

TEST_P(Partitioning, AWholeTensorIsReducedInPieces) {
  const Kernel total = fuse([](const Value& x) { return sum(x) + 0.5; });
  EXPECT_EQ(kernel_count(total, {{1 << 20}}), 2);
  EXPECT_THAT(values_of<float>(total({tensor(std::vector<float>(1 << 20, 1))})[0]),
              ElementsAre(1048576.5f));
}

TEST_P(Partitioning, AChainOfReductionsIsCutAfterEightPasses) {
  const Kernel kernel = fuse([](Value x) {
    for (int round = 1; round <= 20; ++round) x = x - amax(x, {-1}, true) + round;
    return x;
  });
  EXPECT_EQ(kernel_count(kernel, {{2, 3}}), 3);
  const Tensor x = tensor<float>({1, 2, 4, 0, -8, 0}, {2, 3});
  kernel.into({x}, {x});
  EXPECT_THAT(values_of<float>(x), ElementsAre(17, 18, 20, 20, 12, 20));
}

TEST_P(Partitioning, ATemporaryThatWaitsOutlastsThoseThatTakeTurns) {
  const Kernel kernel = fuse([](const Value& x) {
    const Value first = x - amax(x, {-1}, true);
    Value y = first;
    for (int round = 1; round <= 40; ++round) y = y - amax(y, {-1}, true) + round;
    return y + first;
  });
  EXPECT_GE(kernel_count(kernel, {{2, 3}}), 5);
  const Tensor x = tensor<float>({1, 2, 4, 0, -8, 0}, {2, 3});
  kernel.into({x}, {x});
  EXPECT_THAT(values_of<float>(x), ElementsAre(34, 36, 40, 40, 24, 40));
}

/// A chain of random steps, and then a walk back along it that uses most of its values again.
Kernel random_round_trip(Choices& choices, int steps) {
  return fuse([&choices, steps](const Value& x, const Value& row) {
    std::vector<Value> chain = {x, x + row};
    while (std::ssize(chain) < steps) {
      const Value last = chain.back();
      const Value other =
          chain[chain.size() - 1 - choices.below(std::min<int64_t>(4, std::ssize(chain)))];
      const auto number = static_cast<int>(chain.size());
      if (choices.one_in(150)) {
        chain.push_back(last + amax(other, {-1}, true));
      } else if (choices.one_in(4)) {
        chain.push_back(select(last > other, last + row * number, last ^ x));
      } else {
        chain.push_back((last ^ (other >> 3)) + number);
      }
    }
    Value back = row;
    for (size_t i = chain.size(); i-- > 0;) {
      if (!choices.one_in(5)) back = back * 3 + chain[i];
    }
    return std::tuple(back, chain[chain.size() / 2]);
  });
}

TEST_P(Partitioning, ValuesThatAreComputedAgainKeepTheirBits) {
  for (int seed = 0; seed < (device().is_cuda() ? 1 : 4); ++seed) {
    Choices choices = Choices::seeded(seed);
    const Dims shape = {3, 21}, row = {21};
    const Case call = {
        .graph = random_round_trip(choices, 400).graph({{DType::u32, shape}, {DType::u32, row}}),
        .shapes = {shape, row},
        .inputs = {random_arrangement(choices, shape, true, seed % 2 == 0),
                   random_arrangement(choices, row, false, false)},
        .in_place = seed % 2 == 0 ? 0 : -1};
    EXPECT_EQ(check_kernel(call, Kernel(call.graph), device(), [](const detail::CallSpec&) {}), "");
  }
}

TILEDAG_ON_EACH_DEVICE(Partitioning);

detail::Partition partition_of(const Kernel& kernel, const Dims& shape) {
  const detail::CallSpec call = {.inputs = {{DType::f32, shape}}};
  return detail::plan_call(kernel.state(), call, detail::backend_for("cpu", Device::cpu()))
      .partition;
}

TEST(Temporaries, ALongChainTakesTurnsWithTwo) {
  const Kernel kernel = fuse([](Value x) {
    for (int i = 0; i < 500; ++i) x = tanh(x);
    return x;
  });
  const detail::Partition partition = partition_of(kernel, {100});
  EXPECT_GT(partition.steps.size(), 5);
  EXPECT_THAT(partition.temporary_bytes, ElementsAre(400, 400));
}

TEST(Temporaries, AChainOfNodesTakesTurnsWithTwo) {
  const Kernel kernel = fuse([](Value x) {
    for (int i = 0; i < 50; ++i) x = -ops::max_pool2d_with_index(x, 1)[0];
    return x;
  });
  const detail::Partition partition = partition_of(kernel, {1, 10, 10});
  EXPECT_EQ(partition.steps.size(), 50);
  EXPECT_THAT(partition.temporary_bytes, ElementsAre(400, 400));

  const int64_t before = detail::compile_count();
  EXPECT_THAT(values_of<float>(kernel({tensor_of<float>({1, -2}, {1, 1, 2})})[0]),
              ElementsAre(1, -2));
  EXPECT_LE(detail::compile_count() - before, 4);  // the first, the last, and two between
}

TEST(Temporaries, TermsThatAreWrittenBeforeTheirSumDoNotWaitForIt) {
  constexpr int kTerms = 1500;
  const Kernel kernel = fuse([](const Value& x) {
    std::vector<Value> terms;
    for (int i = 1; i <= kTerms; ++i) terms.push_back(min(x, i));
    return std::accumulate(terms.begin() + 1, terms.end(), terms[0],
                           [](const Value& total, const Value& term) { return term + total; });
  });
  EXPECT_LE(partition_of(kernel, {2}).temporary_bytes.size(), 4);
  EXPECT_THAT(values_of<float>(kernel({tensor_of<float>({1, kTerms}, {2})})[0]),
              ElementsAre(kTerms, kTerms * (kTerms + 1) / 2));
}

TEST(Temporaries, AWalkBackAlongAChainKeepsFewOfItsValues) {
  for (const bool is_costly : {false, true}) {
    constexpr int kSteps = 2000;
    const Kernel there_and_back = fuse([is_costly](const Value& x) {
      std::vector<Value> chain = {x};
      for (int i = 0; i < kSteps; ++i)
        chain.push_back(is_costly ? tanh(chain.back() * x) : chain.back() * x + 1);
      return std::accumulate(chain.rbegin() + 1, chain.rend(), chain.back());
    });
    EXPECT_LT(partition_of(there_and_back, {8}).temporary_bytes.size(), kSteps / 10);
  }
}

TEST(Temporaries, AKernelTakesFewOfThoseThatMustWait) {
  const Kernel there_and_back = fuse([](const Value& x) {
    // No sign follows from another, so none can be computed again.
    std::vector<Value> signs;
    Value y = x;
    for (int i = 0; i < 3000; ++i) {
      y = y * x;
      signs.push_back(y > 0);
    }
    for (const Value& sign : std::views::reverse(signs)) y = select(sign, y, -y);
    return y;
  });
  size_t most = 0;
  for (const detail::CallStep& step : partition_of(there_and_back, {8}).steps)
    most = std::max(most, operands_of(step).size());
  EXPECT_LT(most, 250);
}

}  // namespace
}  // namespace tiledag::test
