#pragma once

// Arithmetic on shapes and strides. Strides count elements.

#include <optional>
#include <string>

#include <tiledag/dag/numbers/dtype.h>
#include <tiledag/dag/shapes/dims.h>

namespace tiledag::detail {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

Dims filled_dims(size_t rank, int64_t value);

/// Throws Error for a negative extent, or a product that overflows.
int64_t element_count(const Dims& shape);
/// Throws Error where the count of bytes overflows.
int64_t byte_count(const Dims& shape, DType dtype);

Dims row_major_strides(const Dims& shape);
/// Dense strides that order the axes in memory as `strides` does.
Dims dense_strides_like(const Dims& shape, const Dims& strides);

/// The offsets of a tensor's lowest element, and of one past its highest. Both are 0 when empty.
struct Footprint {
  int64_t begin = 0;
  int64_t end = 0;
};
/// In bytes. Throws Error where an offset overflows.
Footprint footprint(const Dims& shape, const Dims& strides, DType dtype);

/// NumPy's broadcast of two shapes, if they have one.
std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b);

/// Such as "f32[4,3]".
std::string describe_tensor(DType dtype, const Dims& shape);

/// Calls `visit(offset)` for each element, in row-major order.
template <class Visit>
void for_each_offset(const Dims& shape, const Dims& strides, Visit visit) {
  Dims index = filled_dims(shape.size(), 0);
  int64_t offset = 0;
  for (int64_t left = element_count(shape); left > 0; --left) {
    visit(offset);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) {
        offset += strides[axis];
        break;
      }
      offset -= (shape[axis] - 1) * strides[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace tiledag::detail
