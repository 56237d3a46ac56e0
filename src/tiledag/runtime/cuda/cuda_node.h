#pragma once

#include <memory>

#include <tiledag/runtime/cuda/cuda_code.h>

namespace tiledag::detail {

std::unique_ptr<PlannedRegion> plan_cuda_node(NodeStep step, const CudaDestination& destination,
                                              const Overrides& overrides);

}  // namespace tiledag::detail
