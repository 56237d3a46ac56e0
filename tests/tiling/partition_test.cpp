#include <tiledag/tiledag.h>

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

TILEDAG_ON_EACH_DEVICE(Partitioning);

}  // namespace
}  // namespace tiledag::test
