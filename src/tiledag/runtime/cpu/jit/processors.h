#pragma once

#include <string_view>

#include <tiledag/tiling/cpu/cpu_target.h>

namespace tiledag::detail {

/// This machine's processor, or the lesser one that TILEDAG_CPU names.
CpuTarget host_target();

/// Throws Error for a name that LLVM knows for neither x86-64 nor AArch64.
CpuTarget named_target(std::string_view processor);

}  // namespace tiledag::detail
