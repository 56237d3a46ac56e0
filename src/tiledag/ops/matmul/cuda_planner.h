#pragma once

#include <tiledag/runtime/node_plan.h>

namespace tiledag::detail {

CudaNodePlanner plan_matmul_on_cuda;

}  // namespace tiledag::detail
