#pragma once

#include <tiledag/runtime/node/node_plan.h>
#include <tiledag/runtime/plan.h>

namespace tiledag::detail {

/// Names the node, and says what is fused into each of its slots.
std::vector<std::pair<std::string, std::string>> describe_slots(const NodeStep& step);

template <class NodeKernel>
Plan::Step describe_node_plan(const NodePlan<NodeKernel>& plan) {
  Plan::Step step = {plan.schedule, plan.reason, plan.details};
  if (plan.kernels.size() > 1)
    step.details.emplace_back("launches", std::to_string(plan.kernels.size()));
  if (plan.workspace_bytes > 0)
    step.details.emplace_back("workspace bytes", std::to_string(plan.workspace_bytes));
  return step;
}

}  // namespace tiledag::detail
