#pragma once

#include <cstdint>
#include <string_view>

#include <tiledag/dag/shapes/dims.h>

namespace tiledag::detail {

/// Bit i stands for axis i of a known rank.
using AxisMask = uint32_t;

constexpr bool has_axis(AxisMask mask, size_t axis) { return (mask >> axis & 1) != 0; }
constexpr AxisMask all_axes(size_t rank) { return (AxisMask{1} << rank) - 1; }

/// The product of a shape's extents along some of its axes.
int64_t count_along(const Dims& shape, AxisMask axes);

/// Row-major strides over some of a shape's axes, and 0 along the others.
Dims strides_along(const Dims& shape, AxisMask axes);

/// Axes of a tensor whose rank is not known yet; negative ones count from the end. The empty set
/// means all. `bits` is what a node keeps as its immediate: bit i for axis i, bit 15 + i for -i.
struct AxisSet {
  uint64_t bits = 0;

  /// Both throw Error, in `who`'s name, for an axis that is repeated or out of range.
  static AxisSet of(const Dims& axes, std::string_view who);
  AxisMask resolve(size_t rank, std::string_view who) const;

  Dims axes() const;
};

}  // namespace tiledag::detail
