#pragma once

// The next machine may have any processor, and each gets other schedules and instructions.

#include <tiledag/runtime/call/planned_call.h>

namespace tiledag::test {

/// Plans a call for each kind of processor, and has LLVM verify its IR. Throws if any is invalid.
void verify_for_other_hosts(const Kernel& kernel, const detail::CallSpec& call);

}  // namespace tiledag::test
