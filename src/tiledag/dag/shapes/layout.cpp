#include <tiledag/dag/shapes/layout.h>

#include <algorithm>
#include <cstdlib>

#include <tiledag/base/fail.h>

namespace tiledag {

void Dims::fail_rank(size_t rank) {
  detail::fail("a tensor has at most {} axes, but {} were given", kMaxRank, rank);
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    text += (axis == 0 ? "" : ",") + std::to_string(dims[axis]);
  }
  return text + "]";
}

namespace detail {

Dims filled_dims(size_t rank, int64_t value) {
  Dims dims;
  for (size_t axis = 0; axis < rank; ++axis) dims.push_back(value);
  return dims;
}

int64_t element_count(const Dims& shape) {
  // The other extents of an empty shape must not overflow either, or its strides would.
  int64_t product = 1;
  bool is_empty = false;
  for (const int64_t extent : shape) {
    if (extent < 0) fail("the shape {} has a negative extent", to_string(shape));
    is_empty |= extent == 0;
    if (__builtin_mul_overflow(product, std::max<int64_t>(extent, 1), &product)) {
      fail("the shape {} has too many elements: their count overflows 64 bits", to_string(shape));
    }
  }
  return is_empty ? 0 : product;
}

int64_t byte_count(const Dims& shape, DType dtype) {
  int64_t bytes = 0;
  if (__builtin_mul_overflow(element_count(shape), size_of(dtype), &bytes)) {
    fail("{} is too large: its size in bytes overflows 64 bits", describe_tensor(dtype, shape));
  }
  return bytes;
}

Dims row_major_strides(const Dims& shape) {
  return dense_strides_like(shape, filled_dims(shape.size(), 1));
}

Dims dense_strides_like(const Dims& shape, const Dims& strides) {
  element_count(shape);
  // An empty tensor may have any strides, the one with no negation too.
  const auto step = [&](int64_t axis) { return std::abs(std::max(strides[axis], -INT64_MAX)); };
  // The stride of an axis of extent 1 says nothing, so such an axis keeps its place.
  Dims order = filled_dims(shape.size(), 0);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    order[axis] = static_cast<int64_t>(axis);
    if (shape[axis] <= 1) continue;
    for (size_t place = axis, before = axis; before-- > 0;) {
      if (shape[order[before]] <= 1) continue;
      if (step(order[before]) >= step(order[place])) break;
      std::swap(order[before], order[place]);
      place = before;
    }
  }
  Dims dense = shape;
  int64_t stride = 1;
  for (size_t place = shape.size(); place-- > 0;) {
    dense[order[place]] = stride;
    stride *= std::max<int64_t>(shape[order[place]], 1);
  }
  return dense;
}

Footprint footprint(const Dims& shape, const Dims& strides, DType dtype) {
  if (byte_count(shape, dtype) == 0) return {};
  Footprint bytes = {0, size_of(dtype)};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    int64_t reach = 0;
    int64_t span = 0;
    int64_t& side = strides[axis] < 0 ? bytes.begin : bytes.end;
    if (__builtin_mul_overflow(strides[axis], (shape[axis] - 1) * size_of(dtype), &reach) ||
        __builtin_add_overflow(side, reach, &side) ||
        __builtin_sub_overflow(bytes.end, bytes.begin, &span)) {
      fail("{} with strides {} is too large: an offset overflows 64 bits",
           describe_tensor(dtype, shape), to_string(strides));
    }
  }
  return bytes;
}

std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Dims shape = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    int64_t& extent = shape[axis + a.size() - b.size()];
    if (extent == 1) extent = b[axis];
    if (b[axis] != 1 && b[axis] != extent) return std::nullopt;
  }
  return shape;
}

std::string describe_tensor(DType dtype, const Dims& shape) {
  return std::string(name_of(dtype)) + to_string(shape);
}

}  // namespace detail
}  // namespace tiledag
