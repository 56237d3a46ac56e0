#include <cmath>

#include <tiledag/dag/lowering/arithmetic.h>
#include <tiledag/dag/lowering/casts.h>
#include <tiledag/dag/lowering/narrow_floats.h>
#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail::numerics {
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
