#pragma once

// The random stream, written plainly from the paper that defines Philox 4x32-10.

#include <array>
#include <cmath>
#include <cstdint>

namespace tiledag::test {

inline uint32_t stream_bits(uint64_t seed, uint64_t number) {
  const auto low = [](uint64_t x) { return static_cast<uint32_t>(x); };
  std::array<uint32_t, 4> c = {low(number / 4), low(number / 4 >> 32), 0, 0};
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t a = uint64_t{0xD2511F53} * c[0];
    const uint64_t b = uint64_t{0xCD9E8D57} * c[2];
    c = {low(b >> 32) ^ c[1] ^ (low(seed) + round * 0x9E3779B9), low(b),
         low(a >> 32) ^ c[3] ^ (low(seed >> 32) + round * 0xBB67AE85), low(a)};
  }
  return c[number % 4];
}

inline float stream_uniform(uint64_t seed, uint64_t number) {
  return static_cast<float>(std::ldexp((stream_bits(seed, number) >> 9) + 0.5, -23));
}

}  // namespace tiledag::test
