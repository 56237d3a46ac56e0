#pragma once

#include <functional>
#include <memory>
#include <string>

#include <tiledag/runtime/backend.h>
#include <tiledag/runtime/cpu/jit/compiler.h>
#include <tiledag/runtime/cpu/jit/loader.h>
#include <tiledag/runtime/plan.h>
#include <tiledag/tiling/cpu/cpu_planner.h>

namespace tiledag::detail {

/// Only f64 math calls a library, and loading SLEEF takes as long as loading a cached kernel.
MathLibrary math_library_for(const FlatGraph& graph);

/// One kernel, which is generated only when it is shown or is in no cache.
struct CpuCode {
  const CpuTarget& target;
  std::string entry;
  std::function<void(const Ir&)> emit;

  std::string compile(CodeForm form) const;
  /// Under a comment that has `heading` in it.
  std::string inspect(Stage stage, std::string_view heading) const;
  /// `key` is all that `emit` depends on, but for the target. If the code cannot be launched, this
  /// only fills the disk cache, and gives null.
  std::shared_ptr<const LoadedCode> load(std::string_view key, bool can_launch) const;
};

std::unique_ptr<Launcher> make_cpu_launcher(std::shared_ptr<const LoadedCode> code,
                                            const CpuPlan& plan);

}  // namespace tiledag::detail
