#pragma once

// The passes that a reduction's kernel makes over each group.

#include <vector>

#include <tiledag/codegen/cpu/frame.h>

namespace tiledag::detail {

struct Pass {
  std::vector<NodeId> reductions;
  /// Operands of the full shape. Only the last pass has any, so that they may overwrite inputs.
  std::vector<size_t> outputs;
  /// The reductions' operands and the outputs' values.
  std::vector<NodeId> wanted;
};

struct Passes {
  std::vector<Pass> in_order;
  /// Operands that are written once for each group, after the passes.
  std::vector<size_t> group_outputs;
};

Passes plan_passes(const Frame& frame);

void emit_inner_reduction(const Frame& frame);
void emit_outer_reduction(const Frame& frame);

}  // namespace tiledag::detail
