#include "samples.h"

#include <bit>
#include <cmath>
#include <random>
#include <tuple>
#include <utility>

namespace tiledag::accuracy {
namespace {

using Pair = std::pair<float, float>;

/// In [low, high).
float uniform(uint32_t bits, float low, float high) {
  return low + (high - low) * static_cast<float>(bits >> 8) * 0x1p-24f;
}

float any_float(uint32_t bits) { return std::bit_cast<float>(bits); }

/// An exponent that puts the power anywhere from underflow to overflow.
float exponent_for(float base, uint32_t bits) {
  return uniform(bits, -151, 129) / std::log2(std::abs(base));
}

Pair pow_operands(uint32_t kind, uint32_t a, uint32_t b) {
  const float near_one = uniform(a, 0.5, 2);
  switch (kind % 4) {
    case 0: return {std::abs(any_float(a)), exponent_for(any_float(a), b)};
    case 1: return {near_one, exponent_for(near_one, b)};
    case 2: return {-near_one, std::round(exponent_for(near_one, b))};
    default: return {uniform(a, 0, 100), std::round(uniform(b, -8, 8) * 6) / 6};
  }
}

/// Two operands whose ratio is at most 2^4 or 2^30, either way.
Pair related_operands(uint32_t kind, uint32_t a, uint32_t b) {
  const uint32_t reach = (kind % 2 == 0 ? 4U : 30U) << 23;
  return {any_float(a), any_float((a + b % (2 * reach) - reach) ^ (b & 0x8000'0000U))};
}

}  // namespace

void draw_pairs(detail::Op op, uint32_t seed, std::span<float> x, std::span<float> y) {
  std::mt19937_64 generator(seed);
  for (size_t i = 0; i < x.size(); ++i) {
    const uint64_t bits = generator();
    const auto a = static_cast<uint32_t>(bits);
    const auto b = static_cast<uint32_t>(bits >> 32);
    std::tie(x[i], y[i]) = seed % 5 == 0           ? Pair(any_float(a), any_float(b))
                           : op == detail::Op::pow ? pow_operands(seed, a, b)
                                                   : related_operands(seed, a, b);
  }
}

}  // namespace tiledag::accuracy
