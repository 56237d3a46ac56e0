#pragma once

// A planned call, for people to read.

#include <string>

#include <tiledag/runtime/planned_call.h>

namespace tiledag::detail {

Plan report_plan(const KernelState& kernel, const CallSpec& call, const Backend& backend);

std::string report_stage(const KernelState& kernel, const CallSpec& call, Stage stage,
                         Target target);

}  // namespace tiledag::detail
