#pragma once

// The meaning of elements and conversions, written apart from the library's. A long double holds
// every value of every dtype.

#include <cstdint>
#include <vector>

#include <tiledag/dag/numbers/dtype.h>

namespace tiledag::test {

using Bits = std::vector<uint64_t>;

long double real_value(uint64_t bits, DType dtype);

/// The elements of a dtype on either side of a number, found by searching its sorted values.
class Neighbours {
 public:
  Neighbours(long double value, DType dtype);
  uint64_t rounded(Round::Mode mode) const;

 private:
  void search_floats(DType dtype);
  void search_integers(DType dtype);

  long double value_;
  /// Toward zero and away from it. They are the same where there is no choice.
  uint64_t inner_ = 0;
  uint64_t outer_ = 0;
  long double midpoint_ = 0;
};

inline uint64_t nearest_bits(long double value, DType dtype) {
  return Neighbours(value, dtype).rounded(Round::RINT);
}
Bits nearest_bits(const std::vector<long double>& values, DType dtype);

/// Whether the bits are equal, or both are NaN.
bool same_element(uint64_t a, uint64_t b, DType dtype);

/// Infinity counts as the float after the largest. A wrong NaN or sign is infinitely wrong.
long double error_in_ulps(uint64_t result, long double exact, DType dtype);

/// Zeros, ones, limits, infinities, NaNs and their like.
Bits edge_elements(DType dtype);
/// Uniform over bit patterns. The same arguments give the same elements.
Bits random_elements(DType dtype, size_t count, uint32_t seed);
/// Every `stride`-th bit pattern of a dtype of 16 bits at most.
Bits every_element(DType dtype, uint64_t stride = 1);

}  // namespace tiledag::test
