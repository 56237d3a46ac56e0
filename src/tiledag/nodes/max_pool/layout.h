#pragma once

// A pooling step as both back ends see it.

#include <string>
#include <vector>

#include <tiledag/nodes/max_pool/geometry.h>
#include <tiledag/tiling/node_step.h>

namespace tiledag::detail::pool {

/// The axes of every slot. Planes are the channels, the batch, or both; groups are what is left.
enum SlotAxis : uint8_t { kGroups, kPlanes, kDepth, kHeight, kWidth };

struct PoolLayout {
  /// `leader` is the place among `slots` of the one that moves the most bytes.
  PoolLayout(const NodeStep& step, const Geometry& geometry, size_t leader);

  /// The same windows in their simplest form: one that covers its axis is adaptive, and small
  /// adaptive ones of one size are fixed.
  Geometry geometry;
  /// The tensor operands' load slots, then the store slot.
  std::vector<Slot> slots;
  int64_t groups = 1;
  int64_t planes = 1;
  /// Whether the leader's planes lie closer together than the elements of each.
  bool is_channels_last = false;
  DType dtype;  ///< that the node computes in

  const PoolAxis& width() const { return geometry.axes[2]; }
  double window_count() const {
    return static_cast<double>(groups * planes * geometry.output_plane());
  }
  /// The count and size of the windows along each axis, such as "28 of 3, by 28 of 3".
  std::string describe_windows() const;
};

/// The slot with all of a plane along its width, if its elements are evenly spaced.
std::optional<Slot> with_flat_planes(const Slot& slot);

/// Of max_pool_grad: whether it may take each index to lie in its own window.
inline bool is_in_window(const NodeSite& site) { return site.attributes[kIsInWindow] == Dims{1}; }

}  // namespace tiledag::detail::pool
