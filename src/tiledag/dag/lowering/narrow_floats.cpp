#include <cmath>

#include <tiledag/dag/lowering/arithmetic.h>
#include <tiledag/dag/lowering/narrow_floats.h>
#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail::numerics {
namespace {

constexpr FloatFormat kSingle = format_of(DType::f32);

/// How many more mantissa bits f32 has.
constexpr int spare_bits(FloatFormat format) {
  return kSingle.mantissa_bits - format.mantissa_bits;
}

/// The f32 bits of 2^exponent.
constexpr uint32_t power_of_two_bits(int exponent) {
  return static_cast<uint32_t>(exponent + kSingle.bias()) << kSingle.mantissa_bits;
}

constexpr uint32_t least_normal_bits(FloatFormat format) {
  return power_of_two_bits(1 - format.bias());
}

/// What a magnitude's bits gain, once they are shifted to f32's fields.
constexpr uint32_t rebias(FloatFormat format) { return power_of_two_bits(-format.bias()); }

Expr narrow_from_bits(Expr low_bits, DType to) {
  return bitcast(wrap_cast(low_bits, integer_dtype(bits_of(to), false)), to);
}

// No step sees an f32 subnormal, which would cost some CPUs a hundred cycles.
Expr widen_by_fields(Expr narrow) {
  const FloatFormat format = format_of(narrow.dtype());
  const Expr bits = wrap_cast(as_signed(narrow), DType::i32);
  const Expr magnitude = bits & (format.sign_bit() - 1);
  const Expr fields = magnitude << spare_bits(format);
  const Expr if_normal = bitcast(fields + rebias(format), DType::f32);
  // This takes away the leading one that a subnormal lacks. It is the lesser for those alone.
  const Expr if_subnormal = fma(if_normal, 2, -std::ldexp(1.0, 1 - format.bias()));
  const Expr finite = as_signed(at_most(if_normal, if_subnormal));
  const Expr any = select(magnitude > format.largest(), fields | kSingle.exponent_mask(), finite);
  return bitcast(any | (bits & kSingle.sign_bit()), DType::f32);
}

// Shifted to f16's fields, an f8e4m3 reads as 2^-8 of its value, subnormals included.
Expr widen_e4m3_through_f16(Expr narrow) {
  const Expr fields = wrap_cast(as_signed(narrow), DType::i16) << 7;
  // The exponent's top bit is now a copy of the sign. It must be 1 for NaN, where adding one unit
  // carries into it, and otherwise 0.
  const Expr half = fields ^ ((fields + 0x80) & 0x4000);
  return cast(bitcast(half, DType::f16), DType::f32) * 256;
}

Expr nearest_top_half(Expr bits) { return bits + 0x7FFF + ((bits >> 16) & 1); }

// bf16 is the top half of f32, so a carry out of the low half rounds it.
Expr round_to_top_half(Expr x, Round::Mode mode) {
  const Expr bits = as_unsigned(x);
  const Expr negative_mask = as_unsigned(as_signed(x) >> 31);
  const Expr rounded = [&] {
    switch (mode) {
      case Round::FLOOR: return bits + (negative_mask & 0xFFFF);
      case Round::CEIL: return bits + (~negative_mask & 0xFFFF);
      case Round::ROUND: return bits + 0x8000;
      case Round::TRUNC: return bits;
      case Round::ODD: return bits | ((bits & 0xFFFF) + 0xFFFF);
      default: return nearest_top_half(bits);
    }
  }();
  const Expr any = select(is_nan(x), format_of(DType::bf16).nan() << 16, rounded);
  return narrow_from_bits(any >> 16, DType::bf16);
}

/// The bits of the power of two that starts the binade of `x`, where subnormals count as one.
Expr binade_bits(Expr x, FloatFormat format) {
  return max(as_signed(x) & kSingle.exponent_mask(), least_normal_bits(format));
}

// Adding a number whose last place is the result's makes the machine round, and leaves the count
// of units in the sum's low bits. Their leading one, or a carry, adds itself to the exponent field.
Expr round_by_addition(Expr x, DType to) {
  const FloatFormat format = format_of(to);
  const int spare = spare_bits(format);
  const Expr bits = as_signed(x);
  const Expr magnitude = min(as_signed(abs(x)), (format.overflow() << spare) + rebias(format));
  const Expr binade = binade_bits(magnitude, format);
  // The change of bias rides in the addend's low bits. It is even, so ties still go to even.
  const uint64_t bias_change = (0 - (least_normal_bits(format) >> spare)) & all_ones(to);
  const Expr addend = binade + ((spare << kSingle.mantissa_bits) + bias_change);
  const Expr sum = bitcast(magnitude, DType::f32) + bitcast(addend, DType::f32);
  const Expr code = select(is_nan(x), format.nan(), as_signed(sum) + (binade >> spare));
  return narrow_from_bits(code | ((bits >> (32 - bits_of(to))) & format.sign_bit()), to);
}

/// The f32 that equals `x` rounded to a dtype of smaller range, or that overflows where it should.
Expr round_in_f32(Expr x, DType to, Round::Mode mode) {
  const FloatFormat format = format_of(to);
  const double largest = to_double(format.largest(), to);
  const bool toward_zero = mode == Round::TRUNC || mode == Round::ODD;
  Expr bounded = x;
  if (toward_zero || mode == Round::FLOOR) bounded = at_most(bounded, largest);
  if (toward_zero || mode == Round::CEIL) bounded = at_least(bounded, -largest);
  bounded = select(abs(x) == INFINITY, x, bounded);

  const Expr unit = binade_bits(bounded, format) - (format.mantissa_bits << kSingle.mantissa_bits);
  const Expr inverse_unit = 2 * power_of_two_bits(0) - unit;
  return lower_round(bounded * bitcast(inverse_unit, DType::f32), mode) * bitcast(unit, DType::f32);
}

bool rounds_natively(DType to, NativeOps native) {
  return (to == DType::f16 && native.f16_conversions) ||
         (to == DType::bf16 && native.round_to_bf16) ||
         (to == DType::f8e4m3 && native.round_to_e4m3);
}

}  // namespace

Expr widen_to_f32(Expr narrow, NativeOps native) {
  if (narrow.dtype() == DType::bf16) {
    if (native.widen_bf16) return cast(narrow, DType::f32);
    return bitcast(wrap_cast(as_unsigned(narrow), DType::u32) << 16, DType::f32);
  }
  if (!native.f16_conversions) return widen_by_fields(narrow);
  if (narrow.dtype() == DType::f8e4m3) return widen_e4m3_through_f16(narrow);
  if (narrow.dtype() == DType::f8e5m2) {
    narrow = bitcast(wrap_cast(as_unsigned(narrow), DType::u16) << 8, DType::f16);
  }
  return cast(narrow, DType::f32);
}

Expr short_nan_to_bf16(Expr x) {
  return narrow_from_bits(nearest_top_half(as_unsigned(x)) >> 16, DType::bf16);
}

Expr narrow_from_f32(Expr x, DType to, Round::Mode mode, NativeOps native) {
  if (mode == Round::RINT && rounds_natively(to, native)) return cast(x, to);
  if (to == DType::bf16) return round_to_top_half(x, mode);
  if (mode == Round::RINT) return round_by_addition(x, to);
  return narrow_from_f32(round_in_f32(x, to, mode), to, Round::RINT, native);
}

}  // namespace tiledag::detail::numerics
