#pragma once

// TILEDAG_LOG: a line for each kernel that a cold call needs.

#include <tiledag/runtime/pipeline.h>

namespace tiledag::detail {

/// Compiles one step of a call, or finds its code, and says so if the log is on.
std::unique_ptr<Launcher> compile_step(const CallSpec& call, const PlannedCall& planned,
                                       size_t step);

}  // namespace tiledag::detail
