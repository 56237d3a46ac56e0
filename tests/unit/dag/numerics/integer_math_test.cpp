#include <gmock/gmock.h>

#if __has_include(<Random123/philox.h>)
#include <Random123/philox.h>
#endif

#include "machines.h"

namespace tiledag::test {
namespace {

using detail::Op;
using testing::ElementsAre;

/// Modulo 2^64, from the exponent's top bit down.
uint64_t wrapped_power(uint64_t base, uint64_t exponent) {
  if (exponent == 0) return 1;
  const uint64_t root = wrapped_power(base, exponent / 2);
  return root * root * (exponent % 2 == 1 ? base : 1);
}

class IntegerMath : public OnEachMachine {};
TILEDAG_ON_EACH_MACHINE(IntegerMath);

TEST_P(IntegerMath, PowNeverPassesThroughAFloat) {
  EXPECT_THAT(run(Op::pow, DType::i32, {{3, 0}, {19, 0}}), ElementsAre(1162261467, 1));
  EXPECT_THAT(run(Op::pow, DType::i64, {{3}, {39}}), ElementsAre(4052555153018976267));
}

TEST_P(IntegerMath, PowWrapsAndTruncatesANegativePower) {
  for (const detail::DTypeInfo& row : detail::kDTypes) {
    if (!detail::is_integer(row.dtype)) continue;
    const Columns inputs = edge_pairs_then_random(row.dtype, 100);
    Bits expected;
    for (size_t i = 0; i < inputs[0].size(); ++i) {
      const bool is_fraction = real_value(inputs[1][i], row.dtype) < 0 &&
                               std::abs(real_value(inputs[0][i], row.dtype)) != 1;
      const int spare = 64 - 8 * row.size;
      expected.push_back(is_fraction ? 0
                                     : wrapped_power(inputs[0][i], inputs[1][i]) << spare >> spare);
    }
    EXPECT_EQ(run(Op::pow, row.dtype, inputs), expected) << row.name;
  }
}

TEST_P(IntegerMath, RandomBitsStartWithPhiloxsKnownAnswer) {
  EXPECT_THAT(run(Op::random_bits, DType::u64, {{0, 0, 0, 0}, {0, 1, 2, 3}}),
              ElementsAre(0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8));
}

TEST_P(IntegerMath, RandomBitsAreThoseOfRandom123) {
#if __has_include(<Random123/philox.h>)
  const Columns inputs = edge_pairs_then_random(DType::u64, 500);
  const auto word = [](uint64_t bits, int number) {
    return static_cast<uint32_t>(bits >> 32 * number);
  };
  Bits expected;
  for (size_t i = 0; i < inputs[0].size(); ++i) {
    const uint64_t seed = inputs[0][i];
    const uint64_t index = inputs[1][i];
    const philox4x32_ctr_t counter = {{word(index / 4, 0), word(index / 4, 1), 0, 0}};
    const philox4x32_key_t key = {{word(seed, 0), word(seed, 1)}};
    expected.push_back(philox4x32_R(10, counter, key).v[index % 4]);
  }
  EXPECT_EQ(run(Op::random_bits, DType::u64, inputs), expected);
#else
  GTEST_SKIP() << "Random123's headers are not installed";
#endif
}

}  // namespace
}  // namespace tiledag::test
