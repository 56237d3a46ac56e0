#pragma once

// The backward graph of a graph. docs/gradients.md has the conventions.

#include <optional>
#include <vector>

#include <tiledag/dag/ir/graph.h>

namespace tiledag {

/// Each lists numbers of float operands, in the order wanted. Left out, it means all the floats.
struct GradientOptions {
  /// The outputs whose gradients are given.
  std::optional<std::vector<int>> outputs = {};
  /// The inputs whose gradients are computed.
  std::optional<std::vector<int>> inputs = {};
};

/// The backward graph takes the outputs' gradients, then all the inputs, and the same Vars, axes
/// and keepdim. Each gradient has the dtype and shape of its output or input.
Graph gradient_of(const Graph& graph, const GradientOptions& options = {});

}  // namespace tiledag
