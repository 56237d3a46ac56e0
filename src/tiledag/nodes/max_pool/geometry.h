#pragma once

// Where the windows of a pooling lie.

#include <array>
#include <cstdint>
#include <string_view>

#include <tiledag/dag/ir/node.h>

namespace tiledag::detail::pool {

/// The places of the attributes. The last two differ among the nodes.
enum PoolAttribute : uint8_t {
  kSpatialRank,
  kKernelSize,
  kStride,
  kPadding,
  kDilation,
  kCeilMode,
  kGlobalPooling,
  kAdaptive,
  kIndexBits,  ///< of max_pool
  /// Of max_pool_grad, unless an operand gives the shape.
  kXShape = kIndexBits,
  /// Of max_pool_grad and max_pool_take: whether each index is known to lie in its own window.
  kIsInWindow,
};

/// `count` real places of an axis, a dilation apart.
struct Taps {
  int64_t first = 0;
  int64_t count = 0;
};

struct PoolAxis {
  int64_t input = 1;
  int64_t output = 1;
  /// Window o is [floor(o * input / output), ceil((o + 1) * input / output)).
  bool is_adaptive = false;
  // Otherwise.
  int64_t size = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;

  Taps window(int64_t o) const;
  /// No window has more places.
  int64_t most_taps() const;
  /// From a fixed window's first place to its last.
  int64_t reach() const { return (size - 1) * dilation; }
  bool is_unit() const { return input == 1 && output == 1; }
};

inline constexpr std::string_view kAxisNames[] = {"depth", "height", "width"};

/// Two-dimensional pooling has a depth of 1.
struct Geometry {
  std::array<PoolAxis, 3> axes;
  size_t spatial_rank = 2;
  Dims input_shape;
  Dims output_shape;

  int64_t input_plane() const { return axes[0].input * axes[1].input * axes[2].input; }
  int64_t output_plane() const { return axes[0].output * axes[1].output * axes[2].output; }
  /// An estimate that cannot overflow.
  double window_size() const;
};

/// Each throws Error for attributes that make no windows. max_pool_take has the forward geometry.
Geometry forward_geometry(const NodeSite& site);
Geometry gradient_geometry(const NodeSite& site);

}  // namespace tiledag::detail::pool
