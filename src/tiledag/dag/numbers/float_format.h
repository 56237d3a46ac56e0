#pragma once

// Exact conversion between binary floating-point formats, in constant expressions too.

#include <bit>
#include <cstdint>

#include <tiledag/dag/numbers/modes.h>

namespace tiledag::detail {

struct FloatFormat {
  int exponent_bits = 0;
  int mantissa_bits = 0;
  /// Without infinities, the top exponent holds numbers, and only all ones is NaN.
  bool has_infinity = true;

  constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  constexpr uint64_t sign_bit() const { return uint64_t{1} << (exponent_bits + mantissa_bits); }
  constexpr uint64_t mantissa_mask() const { return (uint64_t{1} << mantissa_bits) - 1; }
  constexpr uint64_t exponent_mask() const { return sign_bit() - 1 - mantissa_mask(); }
  constexpr uint64_t largest() const { return has_infinity ? exponent_mask() - 1 : sign_bit() - 2; }
  /// What an infinity becomes.
  constexpr uint64_t overflow() const { return has_infinity ? exponent_mask() : largest(); }
  constexpr uint64_t nan() const {
    return has_infinity ? exponent_mask() | uint64_t{1} << (mantissa_bits - 1) : sign_bit() - 1;
  }
};

/// Any value of any dtype: significand * 2^exponent, with a sign.
struct ExactNumber {
  enum Kind : uint8_t { finite, infinite, nan };
  Kind kind = finite;
  bool negative = false;
  uint64_t significand = 0;
  int exponent = 0;
};

constexpr ExactNumber decode_float(uint64_t bits, FloatFormat format) {
  const bool negative = (bits & format.sign_bit()) != 0;
  const uint64_t magnitude = bits & (format.sign_bit() - 1);
  if (magnitude > format.overflow()) return {ExactNumber::nan, negative};
  if (magnitude > format.largest()) return {ExactNumber::infinite, negative};
  const int field = static_cast<int>(magnitude >> format.mantissa_bits);
  const uint64_t leading_one = field == 0 ? 0 : format.mantissa_mask() + 1;
  return {ExactNumber::finite, negative, (magnitude & format.mantissa_mask()) | leading_one,
          (field == 0 ? 1 : field) - format.bias() - format.mantissa_bits};
}

/// The magnitude of a finite `x` as a whole number of units of 2^unit, which must fit 64 bits.
constexpr uint64_t round_to_units(ExactNumber x, int unit, Round::Mode mode) {
  const int shift = unit - x.exponent;
  if (x.significand == 0) return 0;
  if (shift <= 0) return x.significand << -shift;
  const uint64_t kept = shift < 64 ? x.significand >> shift : 0;
  // What was cut off, as a fraction of 2^64. Below that, only its presence matters.
  const uint64_t lost = shift <= 64 ? x.significand << (64 - shift) : 1;
  constexpr uint64_t kHalf = uint64_t{1} << 63;
  if (lost == 0) return kept;
  switch (mode) {
    case Round::FLOOR: return kept + (x.negative ? 1 : 0);
    case Round::CEIL: return kept + (x.negative ? 0 : 1);
    case Round::ROUND: return kept + (lost >= kHalf ? 1 : 0);
    case Round::TRUNC: return kept;
    case Round::ODD: return kept | 1;
    default: return kept + (lost > kHalf || (lost == kHalf && (kept & 1) != 0) ? 1 : 0);
  }
}

constexpr uint64_t encode_float(ExactNumber x, FloatFormat format, Round::Mode mode) {
  const uint64_t sign = x.negative ? format.sign_bit() : 0;
  if (x.kind == ExactNumber::nan) return sign | format.nan();
  if (x.kind == ExactNumber::infinite) return sign | format.overflow();
  if (x.significand == 0) return sign;

  const int top = static_cast<int>(std::bit_width(x.significand)) - 1 + x.exponent;
  const int field = top + format.bias() < 1 ? 1 : top + format.bias();
  if (field < (1 << format.exponent_bits)) {
    // The leading one of the units adds itself to the exponent field, and so does a carry.
    const uint64_t magnitude =
        (static_cast<uint64_t>(field - 1) << format.mantissa_bits) +
        round_to_units(x, field - format.bias() - format.mantissa_bits, mode);
    if (magnitude <= format.largest()) return sign | magnitude;
  }
  const bool stays_finite = mode == Round::TRUNC || mode == Round::ODD ||
                            mode == (x.negative ? Round::CEIL : Round::FLOOR);
  return sign | (stays_finite ? format.largest() : format.overflow());
}

}  // namespace tiledag::detail
