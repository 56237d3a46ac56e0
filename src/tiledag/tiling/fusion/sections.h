#pragma once

// Cuts a long graph into sections, which never share a kernel. A value that a later section needs
// is stored in a temporary. Nearly every graph is one section, but a chain of 5,000 additions gives
//
//   nodes 0 to 1999: section 0;   2000 to 3999: section 1;   the rest: section 2

#include <vector>

#include <tiledag/dag/shapes/shapes.h>

namespace tiledag::detail {

/// Compilers take more than linear time, so a kernel holds about this many instructions at most.
inline constexpr int64_t kSectionCost = 2000;

/// Whether a later section would load the value, and not make it anew.
bool is_stored_across(const ShapedGraph& shaped, NodeId id);

/// The section of each node. They follow the graph's order.
std::vector<int> sections_of(const ShapedGraph& shaped);

/// A long graph in an order that keeps fewer bytes waiting for later sections, if one is found. So
/// a sum of many terms takes each as soon as it is computed, wherever it was written.
ShapedGraph in_thriftier_order(ShapedGraph shaped);

}  // namespace tiledag::detail
