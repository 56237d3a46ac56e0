#include <tiledag/dag/lowering/casts.h>

#include <cmath>

#include <tiledag/dag/lowering/arithmetic.h>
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

namespace {

/// A number rounded to the nearest float, and how that float's magnitude misses the number's.
struct NearestFloat {
  Expr value;
  Expr too_large;
  Expr too_small;
  /// Where it is too small: the next float is just as near.
  Expr tied;
};

Expr next_from_zero(Expr x) { return bitcast(as_signed(x) + 1, x.dtype()); }

// Floats of one sign are ordered as their bits are, from zero to infinity.
Expr round_again(const NearestFloat& nearest, Round::Mode mode) {
  const Expr bits = as_signed(nearest.value);
  const Expr toward_zero = select(nearest.too_large, bits - 1, bits);
  const Expr from_zero = select(nearest.too_small, bits + 1, bits);
  const Expr rounded = [&] {
    switch (mode) {
      case Round::FLOOR: return select(bits < 0, from_zero, toward_zero);
      case Round::CEIL: return select(bits < 0, toward_zero, from_zero);
      case Round::ROUND: return select(nearest.tied, from_zero, bits);
      case Round::TRUNC: return toward_zero;
      case Round::ODD: return select(nearest.too_large | nearest.too_small, toward_zero | 1, bits);
      default: return bits;
    }
  }();
  return bitcast(rounded, nearest.value.dtype());
}

Expr f64_to_f32(Expr x, Round::Mode mode) {
  const Expr value = cast(x, DType::f32);
  if (mode == Round::RINT) return value;
  const Expr back = cast(value, DType::f64);
  const Expr next = cast(next_from_zero(value), DType::f64);
  return round_again({value, abs(back) > abs(x), abs(back) < abs(x), x - back == next - x}, mode);
}

/// The power of two that follows an integer dtype's greatest value.
double end_of_range(DType dtype) {
  return std::ldexp(1.0, bits_of(dtype) - (is_signed(dtype) ? 1 : 0));
}

/// To f32 or f64.
Expr integer_to_float(Expr x, DType to, Round::Mode mode) {
  const DType from = x.dtype();
  const Expr value = cast(bits_of(from) < 32 ? wrap_cast(x, DType::i32) : x, to);
  if (mode == Round::RINT || bits_of(from) < bits_of(to)) return value;

  const Expr back =
      select(value >= end_of_range(from), highest_bits(from) + 1, cast(value, from, Round::TRUNC));
  const Expr difference = as_signed(x - back);
  const Expr shortfall = is_signed(from) ? select(x < 0, -difference, difference) : difference;
  const Expr gap = cast(abs(next_from_zero(value) - value), shortfall.dtype(), Round::TRUNC);
  return round_again({value, shortfall < 0, shortfall > 0, shortfall + shortfall == gap}, mode);
}

/// From f32 or f64.
Expr float_to_integer(Expr x, DType to, Round::Mode mode) {
  const Expr whole = mode == Round::TRUNC ? x : lower_round(x, mode);
  const double end = end_of_range(to);
  // The unsigned form's comparison turns NaN to 0 as well.
  const Expr bounded_below =
      is_signed(to) ? at_least(select(is_nan(x), 0, whole), -end) : select(whole > 0, whole, 0);
  if (bits_of(to) < bits_of(x.dtype())) {
    const DType converted = bits_of(to) < 32 ? DType::i32 : to;
    return wrap_cast(cast(at_most(bounded_below, end - 1), converted, Round::TRUNC), to);
  }
  // No float equals the greatest integer, so it cannot be reached by a clamp.
  return select(whole >= end, highest_bits(to), cast(bounded_below, to, Round::TRUNC));
}

Expr saturate_integer(Expr x, DType to) {
  const DType from = x.dtype();
  if (is_signed(from) && (is_unsigned(to) || bits_of(to) < bits_of(from))) {
    x = max(x, sign_extend(lowest_bits(to), to));
  }
  if (highest_bits(to) < highest_bits(from)) x = min(x, highest_bits(to));
  return wrap_cast(x, to);
}

Expr is_nonzero(Expr x) {
  if (!is_narrow_float(x.dtype())) return x != 0;
  return (as_unsigned(x) & (format_of(x.dtype()).sign_bit() - 1)) != 0;
}

/// An f32 that rounds to the narrow dtype `to` as `x` does, in every mode. Rounding to odd ensures
/// it, as f32 has two bits to spare.
Expr f32_stand_in(Expr x, DType to) {
  if (x.dtype() == DType::f32) return x;
  if (x.dtype() == DType::f64) return f64_to_f32(x, Round::ODD);
  // An integer that f32 lacks is beyond the range of every narrow float but bf16.
  return integer_to_float(x, DType::f32, to == DType::bf16 ? Round::ODD : Round::RINT);
}

}  // namespace

Expr lower_cast(Expr x, DType to, Round::Mode mode, NativeOps native) {
  const DType from = x.dtype();
  if (from == to) return x;
  if (to == DType::boolean) return is_nonzero(x);
  if (from == DType::boolean) return select(x, x.constant(to, 1), 0);
  if (is_narrow_float(from)) return lower_cast(widen_to_f32(x, native), to, mode, native);
  if (is_narrow_float(to)) return narrow_from_f32(f32_stand_in(x, to), to, mode, native);
  if (is_integer(to)) {
    return is_integer(from) ? saturate_integer(x, to) : float_to_integer(x, to, mode);
  }
  if (is_integer(from)) return integer_to_float(x, to, mode);
  return to == DType::f64 ? cast(x, to) : f64_to_f32(x, mode);
}

}  // namespace tiledag::detail::numerics
