#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <tiledag/runtime/backend.h>
#include <tiledag/runtime/cpu/jit/compiler.h>

namespace tiledag::detail {

/// One CPU kernel, of a region or of a node, with one call's work. Its code is generated only when
/// it is shown or is in no cache.
struct CpuCode {
  std::string entry;
  std::string heading;  ///< for the comment above its listing
  /// Gives all that `emit` depends on, but for the target.
  std::function<std::string()> key;
  std::function<void(const Ir&)> emit;
  std::function<Plan::Step()> describe = [] { return Plan::Step(); };

  std::vector<int64_t> params;
  int64_t units;
  int64_t scratch_bytes;  ///< for each thread
  int64_t useful_threads;
};

/// If the code cannot be launched, compiling it only fills the disk cache.
std::unique_ptr<PlannedStep> planned_cpu_code(CpuCode code, const CpuTarget& target,
                                              bool can_launch);

}  // namespace tiledag::detail
