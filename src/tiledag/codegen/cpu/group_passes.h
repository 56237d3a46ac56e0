#pragma once

// The passes that a reduction's kernel makes over each group.

#include <functional>
#include <vector>

#include <tiledag/codegen/cpu/region_frame.h>
#include <tiledag/tiling/graph_analysis.h>

namespace tiledag::detail {

/// A costly value that one pass leaves in scratch memory for the later ones, as softmax's exp.
struct Memo {
  NodeId node;
  size_t pass;
  int offset;  ///< in bytes for each element
};

struct Passes : GroupPasses {
  std::vector<Memo> memos;

  /// For each node, whether a pass computes it, and does not find it or its users in the memos.
  std::vector<bool> computed_in(const FlatGraph& graph, size_t pass) const;
  /// Whether an operand's lines are asked for in a pass. The first waits for memory itself, so the
  /// second has the next unit's inputs. The outputs come just before the pass that writes them.
  bool prefetches(const RegionFrame& frame, size_t pass, size_t operand) const;
  /// Computes what a pass wants of one turn, with and for the memos.
  void compute(const RegionFrame& frame, size_t pass, Scope& turn,
               const std::function<IrValue(const Memo&)>& address_of) const;
};

Passes plan_passes(const RegionFrame& frame);

void emit_inner_reduction(const RegionFrame& frame);
void emit_outer_reduction(const RegionFrame& frame);

}  // namespace tiledag::detail
