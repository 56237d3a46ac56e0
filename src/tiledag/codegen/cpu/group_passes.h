#pragma once

// The passes that a reduction's kernel makes over each group.

#include <functional>
#include <vector>

#include <tiledag/codegen/cpu/region_frame.h>
#include <tiledag/tiling/graph_analysis.h>

namespace tiledag::detail {

struct Pass : GroupPass {
  /// The reductions' operands and the outputs' values.
  std::vector<NodeId> wanted;
};

/// A costly value that one pass leaves in scratch memory for the later ones, as softmax's exp.
struct Memo {
  NodeId node;
  size_t pass;
  int offset;  ///< in bytes for each element
};

struct Passes {
  std::vector<Pass> in_order;
  std::vector<size_t> group_outputs;
  std::vector<Memo> memos;

  /// Computes what a pass wants of one step, with and for the memos.
  void compute(const RegionFrame& frame, size_t pass, Scope& step,
               const std::function<IrValue(const Memo&)>& address_of) const;
};

Passes plan_passes(const RegionFrame& frame);

void emit_inner_reduction(const RegionFrame& frame);
void emit_outer_reduction(const RegionFrame& frame);

}  // namespace tiledag::detail
