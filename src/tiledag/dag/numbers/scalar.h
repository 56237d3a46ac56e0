#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include <tiledag/dag/numbers/dtype.h>

namespace tiledag {

/// The value of a Var or an attribute: a bool, i64, u64 or f64, held exactly.
class Scalar {
 public:
  constexpr Scalar() = default;

  template <detail::Element T>
  constexpr Scalar(T value) {
    if constexpr (std::is_integral_v<T>) {
      dtype_ = std::is_same_v<T, bool> ? DType::boolean
               : std::is_signed_v<T>   ? DType::i64
                                       : DType::u64;
      bits_ = static_cast<uint64_t>(+value);
    } else {
      dtype_ = DType::f64;
      bits_ = widened(static_cast<std::conditional_t<sizeof(T) == 8, double, float>>(value));
    }
  }

  /// One of boolean, i64, u64 and f64.
  constexpr DType dtype() const { return dtype_; }
  /// The value as an element of dtype() stores it.
  constexpr uint64_t bits() const { return bits_; }

 private:
  static constexpr uint64_t widened(double value) { return std::bit_cast<uint64_t>(value); }
  static constexpr uint64_t widened(float value) {
    constexpr detail::FloatFormat kFloat = detail::format_of(DType::f32);
    const auto bits = std::bit_cast<uint32_t>(value);
    if ((bits & kFloat.exponent_mask()) != 0) return widened(static_cast<double>(value));
    // The CPU may be set to read a subnormal as 0.
    return encode_float(decode_float(bits, kFloat), detail::format_of(DType::f64), Round::RINT);
  }

  uint64_t bits_ = 0;
  DType dtype_ = DType::i64;
};

}  // namespace tiledag
