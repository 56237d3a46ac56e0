#pragma once

#include <memory>

#include <tiledag/runtime/backend.h>
#include <tiledag/runtime/cpu/jit/loader.h>
#include <tiledag/tiling/cpu/cpu_planner.h>

namespace tiledag::detail {

std::unique_ptr<Launcher> make_cpu_launcher(std::shared_ptr<const LoadedCode> code,
                                            const CpuPlan& plan);

}  // namespace tiledag::detail
