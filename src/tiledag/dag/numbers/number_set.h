#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include <tiledag/dag/numbers/scalar.h>

namespace tiledag::detail {

/// Some numbers, told by two bounds, which are compared exactly.
struct NumberSet {
  enum class Kind : uint8_t {
    within,   ///< from one bound to the other, both included
    whole,    ///< those of them that have no fraction
    outside,  ///< all that are not within, so NaN too
  };

  Scalar least = -std::numeric_limits<double>::infinity();
  Scalar most = std::numeric_limits<double>::infinity();
  Kind kind = Kind::within;

  /// Whether it has the number.
  bool operator()(Scalar value) const {
    const long double x = exactly(value);
    // Unlike >= and <=, these raise no exception for NaN.
    const bool is_within =
        std::isgreaterequal(x, exactly(least)) && std::islessequal(x, exactly(most));
    if (kind == Kind::outside) return !is_within;
    return is_within && (kind == Kind::within || std::trunc(x) == x);
  }

 private:
  static_assert(std::numeric_limits<long double>::digits >= 64);
  static long double exactly(Scalar value) {
    if (value.dtype() == DType::f64) return std::bit_cast<double>(value.bits());
    if (value.dtype() == DType::i64) return static_cast<int64_t>(value.bits());
    return value.bits();
  }
};

}  // namespace tiledag::detail
