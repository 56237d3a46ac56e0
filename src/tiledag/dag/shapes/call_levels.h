#pragma once

// In a DAG, some values have the shape of the domain and some that of a reduction's result.

#include <vector>

#include <tiledag/dag/shapes/shapes.h>

namespace tiledag::detail {

/// A backward graph holds its whole DAG, which gets the levels that it has alone: what is past the
/// common shape takes no part.
struct CallLevels {
  CallLevels(const FlatGraph& graph, const CallShapes& call);

  std::vector<bool> past;  ///< nodes_past_common_shape
  /// For each node, whether it has the reduced shape: it follows a reduction, and nothing of the
  /// full shape has joined it since.
  std::vector<bool> reduced;
  /// For each input, whether no value of the full shape uses it, so that it is not in the domain.
  std::vector<bool> reduced_inputs;
};

}  // namespace tiledag::detail
