#include "reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

namespace tiledag::test {
namespace {

static_assert(std::numeric_limits<long double>::digits >= 64);

struct Encoding {
  int mantissa_bits;
  int least_exponent;
  /// The codes of the largest number, and of a NaN.
  uint64_t largest;
  uint64_t nan;
};

Encoding encoding_of(DType dtype) {
  switch (dtype) {
    case DType::f8e4m3: return {3, -6, 0x7E, 0x7F};
    case DType::f8e5m2: return {2, -14, 0x7B, 0x7E};
    case DType::f16: return {10, -14, 0x7BFF, 0x7E00};
    case DType::bf16: return {7, -126, 0x7F7F, 0x7FC0};
    case DType::f32: return {23, -126, 0x7F7F'FFFF, 0x7FC0'0000};
    default: return {52, -1022, 0x7FEF'FFFF'FFFF'FFFF, 0x7FF8'0000'0000'0000};
  }
}

uint64_t top_bit(DType dtype) { return uint64_t{1} << (8 * size_of(dtype) - 1); }
uint64_t element_mask(DType dtype) { return dtype == DType::boolean ? 1 : 2 * top_bit(dtype) - 1; }

/// 2^exponent, many times faster than ldexp gives it.
long double two_to(int exponent) {
  constexpr int kReach = 1100;
  static const std::vector<long double> powers = [] {
    std::vector<long double> table;
    for (int e = -kReach; e <= kReach; ++e) table.push_back(std::ldexp(1.0L, e));
    return table;
  }();
  return powers[exponent + kReach];
}

/// A code's magnitude, as if no codes were kept for infinity and NaN.
long double magnitude_of(uint64_t code, const Encoding& encoding) {
  const int field = static_cast<int>(code >> encoding.mantissa_bits);
  const int steps = std::max(field - 1, 0);
  const uint64_t units = code - (static_cast<uint64_t>(steps) << encoding.mantissa_bits);
  return units * two_to(encoding.least_exponent + steps - encoding.mantissa_bits);
}

}  // namespace

long double real_value(uint64_t bits, DType dtype) {
  const bool is_negative = (bits & top_bit(dtype)) != 0 && !detail::is_unsigned(dtype);
  if (!detail::is_float(dtype)) return is_negative ? bits - 2.0L * top_bit(dtype) : bits;
  const Encoding encoding = encoding_of(dtype);
  const uint64_t code = bits & (top_bit(dtype) - 1);
  const bool is_infinite = code == encoding.largest + 1 && dtype != DType::f8e4m3;
  if (code > encoding.largest && !is_infinite) return NAN;
  const long double magnitude = is_infinite ? INFINITY : magnitude_of(code, encoding);
  return is_negative ? -magnitude : magnitude;
}

Neighbours::Neighbours(long double value, DType dtype) : value_(value) {
  if (dtype == DType::boolean) {
    inner_ = outer_ = value != 0 ? 1 : 0;
  } else if (detail::is_float(dtype)) {
    search_floats(dtype);
  } else if (!std::isnan(value)) {
    search_integers(dtype);
  }
}

void Neighbours::search_floats(DType dtype) {
  const Encoding encoding = encoding_of(dtype);
  if (std::isnan(value_)) {
    inner_ = outer_ = encoding.nan;
    return;
  }
  const long double magnitude = std::abs(value_);
  uint64_t code = 0;
  for (uint64_t step = top_bit(dtype) / 2; step > 0; step /= 2) {
    const uint64_t next = code + step;
    if (next <= encoding.largest && magnitude_of(next, encoding) <= magnitude) code = next;
  }
  const bool saturates = code == encoding.largest && dtype == DType::f8e4m3;
  const bool is_exact = magnitude_of(code, encoding) == magnitude;
  inner_ = code | (std::signbit(value_) ? top_bit(dtype) : 0);
  outer_ = is_exact || saturates ? inner_ : inner_ + 1;
  if (std::isinf(value_)) inner_ = outer_;
  midpoint_ = (magnitude_of(code, encoding) + magnitude_of(code + 1, encoding)) / 2;
}

void Neighbours::search_integers(DType dtype) {
  const long double least = detail::is_signed(dtype) ? -1.0L * top_bit(dtype) : 0;
  const long double bounded = std::clamp(value_, least, least + element_mask(dtype));
  const long double magnitude = std::abs(bounded);
  const auto whole = static_cast<uint64_t>(magnitude);
  const auto encode = [&](uint64_t n) { return (bounded < 0 ? 0 - n : n) & element_mask(dtype); };
  inner_ = encode(whole);
  outer_ = encode(whole == magnitude ? whole : whole + 1);
  midpoint_ = whole + 0.5L;
}

uint64_t Neighbours::rounded(Round::Mode mode) const {
  if (inner_ == outer_) return inner_;
  const bool inner_is_odd = inner_ % 2 == 1;
  const long double magnitude = std::abs(value_);
  switch (mode) {
    case Round::FLOOR: return value_ < 0 ? outer_ : inner_;
    case Round::CEIL: return value_ < 0 ? inner_ : outer_;
    case Round::TRUNC: return inner_;
    case Round::ODD: return inner_is_odd ? inner_ : outer_;
    case Round::ROUND: return magnitude >= midpoint_ ? outer_ : inner_;
    default:
      return magnitude > midpoint_ || (magnitude == midpoint_ && inner_is_odd) ? outer_ : inner_;
  }
}

Bits nearest_bits(const std::vector<long double>& values, DType dtype) {
  Bits bits;
  for (const long double value : values) bits.push_back(nearest_bits(value, dtype));
  return bits;
}

bool same_element(uint64_t a, uint64_t b, DType dtype) {
  return a == b || (std::isnan(real_value(a, dtype)) && std::isnan(real_value(b, dtype)));
}

long double error_in_ulps(uint64_t result, long double exact, DType dtype) {
  const long double value = real_value(result, dtype);
  if (std::isnan(value) || std::isnan(exact)) {
    return std::isnan(value) == std::isnan(exact) ? 0 : INFINITY;
  }
  if (std::signbit(value) != std::signbit(exact)) return INFINITY;
  const Encoding encoding = encoding_of(dtype);
  const long double cap =
      magnitude_of(encoding.largest + (dtype == DType::f8e4m3 ? 0 : 1), encoding);
  const auto capped = [cap](long double x) {
    return std::isinf(x) ? cap : std::min(std::abs(x), cap);
  };
  const long double within_range =
      std::min(capped(exact), magnitude_of(encoding.largest, encoding));
  const int exponent = std::ilogb(std::max(within_range, two_to(encoding.least_exponent)));
  return std::abs(capped(value) - capped(exact)) * two_to(encoding.mantissa_bits - exponent);
}

Bits edge_elements(DType dtype) {
  const uint64_t top = top_bit(dtype);
  const uint64_t width = 8 * size_of(dtype);
  Bits edges = {0, 1, 2, 3, 7, width - 1, width, top - 1, top, top + 1};
  for (const uint64_t small : {1, 2, 7}) edges.push_back(0 - small);
  if (detail::is_float(dtype)) {
    const Encoding encoding = encoding_of(dtype);
    const uint64_t least_normal = uint64_t{1} << encoding.mantissa_bits;
    edges = nearest_bits({0, 0.5, 1, 1.5, 2, 2.5, 3, 7, INFINITY}, dtype);
    edges.insert(edges.end(), {1, least_normal - 1, least_normal, edges[1] - 1, edges[2] - 1,
                               edges[2] + 1, encoding.largest, encoding.nan});
    edges.push_back(std::min(encoding.largest + 2, top - 1));  // the NaN with the least payload
    for (const uint64_t positive : Bits(edges)) edges.push_back(positive | top);
  }
  for (uint64_t& edge : edges) edge &= element_mask(dtype);
  return edges;
}

Bits random_elements(DType dtype, size_t count, uint32_t seed) {
  std::mt19937_64 generator(seed);
  Bits elements(count);
  for (uint64_t& element : elements) element = generator() & element_mask(dtype);
  return elements;
}

Bits every_element(DType dtype, uint64_t stride) {
  Bits elements;
  for (uint64_t bits = 0; bits <= element_mask(dtype); bits += stride) elements.push_back(bits);
  return elements;
}

}  // namespace tiledag::test
