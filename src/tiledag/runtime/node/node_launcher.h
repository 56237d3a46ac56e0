#pragma once

#include <memory>
#include <vector>

#include <tiledag/runtime/backend.h>
#include <tiledag/runtime/node/node_plan.h>
#include <tiledag/runtime/tensor/device.h>

namespace tiledag::detail {

/// Launches the kernels of a node's plan in order, and then checks for faults.
std::unique_ptr<Launcher> make_node_launcher(std::vector<std::unique_ptr<Launcher>> kernels,
                                             FaultCheck check_faults, size_t workspace_operand,
                                             Device device);

}  // namespace tiledag::detail
