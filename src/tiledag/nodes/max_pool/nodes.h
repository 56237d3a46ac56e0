#pragma once

// The three nodes of max pooling. Each is the gradient of the one before, and the last two are
// each other's.

#include <tiledag/runtime/node_plan.h>

namespace tiledag::detail {

/// (x) gives (out, index).
const NodeDefinition& max_pool_node();
CpuNodePlanner plan_max_pool_on_cpu;
CudaNodePlanner plan_max_pool_on_cuda;

/// (dout, index) gives dx: each dout is added at its index.
const NodeDefinition& max_pool_grad_node();
CpuNodePlanner plan_max_pool_grad_on_cpu;
CudaNodePlanner plan_max_pool_grad_on_cuda;

/// (x, index) gives the element of x at each index, or 0 for one that is out of range.
const NodeDefinition& max_pool_take_node();
CpuNodePlanner plan_max_pool_take_on_cpu;
CudaNodePlanner plan_max_pool_take_on_cuda;

}  // namespace tiledag::detail
