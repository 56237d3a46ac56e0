#pragma once

#include <functional>
#include <span>

#include <tiledag/runtime/kernel.h>

namespace tiledag::detail {

/// Makes the graph for a call's dtypes. `vars` has each Scalar's dtype; it is empty for plan,
/// prepare and inspect, which are given no values. It throws Error for what it does not take.
using Tracer = std::function<Graph(std::span<const DType> inputs, std::span<const DType> vars)>;

/// A kernel that calls `tracer` once for each set of dtypes.
Kernel traced_kernel(Tracer tracer);

}  // namespace tiledag::detail
