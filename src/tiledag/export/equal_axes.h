#pragma once

#include <vector>

#include <tiledag/dag/shapes/shapes.h>

namespace tiledag::detail::exporting {

struct InputAxis {
  size_t input;
  size_t axis;

  bool operator==(const InputAxis&) const = default;
};
using AxisGroup = std::vector<InputAxis>;

/// The axes that must be equal, found by asking shape inference what it refuses. An extent of 1
/// that is broadcast is in no group.
std::vector<AxisGroup> equal_axes(const FlatGraph& graph, const CallShapes& example);

CallShapes with_extent(CallShapes call, const AxisGroup& axes, int64_t extent);
bool accepts(const FlatGraph& graph, const CallShapes& call);

}  // namespace tiledag::detail::exporting
