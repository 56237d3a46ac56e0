#pragma once

// A planned call, for people to read.

#include <string>

#include <tiledag/runtime/pipeline.h>

namespace tiledag::detail {

Plan::Step describe_step(const CallStep& work, const PlannedStep& planned);

/// Such as "(grad f32[4,3], x f32[3]) -> dx f32[4,3]".
std::string describe_operands(const FlatGraph& graph, const std::vector<TensorSpec>& inputs,
                              const std::vector<TensorSpec>& outputs);

Plan report_plan(const KernelState& kernel, const CallSpec& call, const Backend& backend);

std::string report_stage(const KernelState& kernel, const CallSpec& call, Stage stage,
                         Target target);

}  // namespace tiledag::detail
