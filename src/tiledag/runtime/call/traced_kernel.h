#pragma once

#include <functional>
#include <span>

#include <tiledag/dag/ir/ranks.h>
#include <tiledag/runtime/kernel.h>

namespace tiledag::detail {

/// Makes the graph for a call's dtypes. `vars` has each Scalar's dtype; it is empty for plan,
/// prepare and inspect, which are given no values. It throws Error for what it does not take.
using Tracer = std::function<Graph(std::span<const DType> inputs, std::span<const DType> vars)>;

/// A kernel that calls `tracer` once for each set of dtypes.
Kernel traced_kernel(Tracer tracer);

struct Traced {
  Graph graph;
  /// How much of the inputs' ranks the graph depends on.
  RankUse rank_use = RankUse::exact;
};
/// As a Tracer, which is also given each input's rank, or none where they are not known.
using RankedTracer = std::function<Traced(std::span<const DType> inputs,
                                          std::span<const DType> vars, std::span<const int> ranks)>;

/// A kernel that calls `tracer` again for other ranks only if its graph depends on them.
Kernel ranked_kernel(RankedTracer tracer);

}  // namespace tiledag::detail
