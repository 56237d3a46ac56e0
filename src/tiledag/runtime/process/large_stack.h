#pragma once

#include <functional>

namespace tiledag::detail {

/// Runs `work`, which throws nothing, where it has megabytes of stack: on this thread if that has
/// them, else on a new one. Throws Error if none can be started.
void run_with_large_stack(std::function<void()> work);

}  // namespace tiledag::detail
