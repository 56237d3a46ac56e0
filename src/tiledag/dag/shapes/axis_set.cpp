#include <tiledag/dag/shapes/axis_set.h>

#include <tiledag/base/fail.h>

namespace tiledag::detail {
namespace {

uint64_t axis_bit(int64_t axis) { return uint64_t{1} << (axis >= 0 ? axis : kMaxRank - 1 - axis); }

}  // namespace

int64_t count_along(const Dims& shape, AxisMask axes) {
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (has_axis(axes, axis)) count *= shape[axis];
  }
  return count;
}

Dims strides_along(const Dims& shape, AxisMask axes) {
  Dims strides = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    strides[axis] = has_axis(axes, axis) ? count_along(shape, axes & ~all_axes(axis + 1)) : 0;
  }
  return strides;
}

AxisSet AxisSet::of(const Dims& axes, std::string_view who) {
  AxisSet set;
  for (const int64_t axis : axes) {
    if (axis < -kMaxRank || axis >= kMaxRank) {
      fail("{}: axis {} is out of range: a tensor has at most {} axes", who, axis, kMaxRank);
    }
    if ((set.bits & axis_bit(axis)) != 0) fail("{}: axis {} is given twice", who, axis);
    set.bits |= axis_bit(axis);
  }
  return set;
}

AxisMask AxisSet::resolve(size_t rank, std::string_view who) const {
  if (bits == 0) return all_axes(rank);
  // As in PyTorch, rank 0 may be addressed as if it had one axis.
  const auto count = static_cast<int64_t>(rank == 0 ? 1 : rank);
  AxisMask mask = 0;
  for (const int64_t axis : axes()) {
    if (axis < -count || axis >= count) {
      fail("{}: axis {} is out of range for a tensor of rank {}", who, axis, rank);
    }
    const int64_t counted = axis < 0 ? axis + count : axis;
    if (has_axis(mask, counted)) fail("{}: axis {} is given twice", who, counted);
    mask |= AxisMask{1} << counted;
  }
  return mask & all_axes(rank);
}

Dims AxisSet::axes() const {
  Dims axes;
  for (int64_t axis = -kMaxRank; axis < kMaxRank; ++axis) {
    if ((bits & axis_bit(axis)) != 0) axes.push_back(axis);
  }
  return axes;
}

}  // namespace tiledag::detail
