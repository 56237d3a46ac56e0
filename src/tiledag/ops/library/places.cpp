// Operators that take only a shape, or only values, from their input.

#include <tiledag/ops/framework/operands.h>
#include <tiledag/ops/library.h>

namespace tiledag::detail {

TILEDAG_OPERATOR(detach) {
  return of_any("`input`, as a constant: no gradient flows through it.", tiledag::detach);
}

TILEDAG_OPERATOR(iota) {
  return of_any("Each element's index along `dim`, as i64, in the shape of `input`.",
                [](const Value& like, int64_t dim) {
                  const int64_t rank = like.ndim();
                  if (dim < -rank || dim >= rank) {
                    fail("dim is {}, but input has {} axes", dim, rank);
                  }
                  return tiledag::iota(like, static_cast<int>(dim));
                });
}

TILEDAG_OPERATOR(uniform) {
  return of_any(
      "Random floats strictly inside (0, 1), in the shape of `input`.\n"
      "The element of row-major index i takes number `offset + i` of the seed's stream, on every "
      "device and in every layout. With no seed, each call differs.",
      tiledag::uniform);
}

}  // namespace tiledag::detail
