#include "instructions/float_format.h"

#include <algorithm>
#include <limits>

namespace cuda_sim {
namespace {

struct Format {
  int exponent_bits, fraction_bits;
  int padding = 0;  // zeros below the fraction
  bool has_infinity = true;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  u64 sign() const { return u64{1} << (exponent_bits + fraction_bits); }
  u64 nan() const { return sign() - 1; }
  u64 smallest_normal() const { return u64{1} << fraction_bits; }
  u64 largest() const { return (has_infinity ? sign() - smallest_normal() : nan()) - 1; }
};

Format format_of(Type type) {
  switch (type.kind) {
    case Type::kBrain: return {8, 7};
    case Type::kTf32: return {8, 10, 13};
    case Type::kE4m3: return {4, 3, 0, false};
    case Type::kE5m2: return {5, 2};
    default:
      return type.bits == 16 ? Format{5, 10} : type.bits == 32 ? Format{8, 23} : Format{11, 52};
  }
}

double power_of_two(int exponent) { return as_f64(static_cast<u64>(exponent + 1023) << 52); }

bool rounds_away(Rounding rounding, bool negative, bool odd, bool half, bool sticky) {
  switch (rounding) {
    case Rounding::kNearestEven: return half && (sticky || odd);
    case Rounding::kNearestAway: return half;
    case Rounding::kDown: return negative && (half || sticky);
    case Rounding::kUp: return !negative && (half || sticky);
    default: return false;
  }
}

// The magnitude is significand * 2^exponent.
u64 round_scaled(const Mode& mode, bool negative, u64 significand, int exponent) {
  const Format format = format_of(mode.type);
  u64 bits = 0;
  if (significand != 0) {
    const int leading = std::max(exponent + 63 - std::countl_zero(significand), 1 - format.bias());
    const int dropped = leading - format.fraction_bits - exponent;
    if (dropped <= 0) {
      bits = significand << -dropped;
    } else {
      bits = dropped < 64 ? significand >> dropped : 0;
      const bool half = dropped <= 64 && (significand >> (dropped - 1) & 1) != 0;
      const bool sticky = std::countr_zero(significand) < dropped - 1;
      bits += rounds_away(mode.rounding, negative, (bits & 1) != 0, half, sticky) ? 1 : 0;
    }
    // The leading one, and any carry from rounding, add themselves to the exponent field.
    bits += static_cast<u64>(leading + format.bias() - 1) << format.fraction_bits;
    if (bits > format.largest()) {
      const bool infinite = !mode.finite && rounds_away(mode.rounding, negative, true, true, true);
      bits = format.largest() + (infinite ? 1 : 0);
    }
    if (mode.ftz && bits < format.smallest_normal()) bits = 0;
  }
  return (bits | (negative ? format.sign() : 0)) << format.padding;
}

}  // namespace

double float_value(Type type, u64 bits, bool ftz) {
  if (type.bits == 64) return as_f64(bits);
  if (type.bits == 32 && !ftz) return as_f32(bits);
  const Format format = format_of(type);
  const u64 magnitude = bits & format.nan();
  const auto field = static_cast<int>(magnitude >> format.fraction_bits);
  double value = 0;
  if (magnitude > format.largest()) {
    const bool infinite = format.has_infinity && magnitude == format.largest() + 1;
    value = infinite ? HUGE_VAL : std::numeric_limits<double>::quiet_NaN();
  } else if (field > 0 || !ftz) {
    const u64 leading_one = field > 0 ? format.smallest_normal() : 0;
    value = static_cast<int>(leading_one | (magnitude & (format.smallest_normal() - 1))) *
            power_of_two(std::max(field, 1) - format.bias() - format.fraction_bits);
  }
  return (bits & format.sign()) != 0 ? -value : value;
}

u64 round_float(const Mode& mode, double value) {
  if (mode.saturate) value = value > 0 ? std::min(value, 1.0) : 0;
  if (mode.relu && value <= 0) value = 0;
  if (mode.type.bits == 64 && !mode.ftz) return bits_of(value);
  const bool negative = std::signbit(value);
  if (!std::isfinite(value)) {
    const Format format = format_of(mode.type);
    if (std::isnan(value)) return format.nan() << format.padding;
    return ((format.largest() + (mode.finite ? 0 : 1)) | (negative ? format.sign() : 0))
           << format.padding;
  }
  const auto field = static_cast<int>(bits_of(value) >> 52 & 0x7FF);
  const u64 significand = zero_extend(bits_of(value), 52) | (field > 0 ? u64{1} << 52 : 0);
  return round_scaled(mode, negative, significand, std::max(field, 1) - 1075);
}

u64 round_integer(const Mode& mode, bool negative, u64 magnitude) {
  if (mode.saturate) return round_float(mode, !negative && magnitude > 0 ? 1 : 0);
  return round_scaled(mode, negative, magnitude, 0);
}

}  // namespace cuda_sim
