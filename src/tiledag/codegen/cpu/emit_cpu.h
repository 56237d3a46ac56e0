#pragma once

#include <string>

#include <tiledag/codegen/cpu/instructions.h>
#include <tiledag/tiling/cpu/cpu_schedule.h>

namespace tiledag::detail {

/// The name of a graph's function, which is also safe in a comment.
std::string cpu_entry_name(const FlatGraph& graph);

/// The graph in the operations that the target has.
FlatGraph lower_for_cpu(const FlatGraph& graph, const CpuTarget& target);

/// A module with one CpuKernelFunction, for a region's graph. Its vectors are explicit, and its
/// variables are still in memory.
IrModule emit_cpu(const FlatGraph& graph, const CpuSchedule& schedule, const CpuTarget& target,
                  MathLibrary math);

}  // namespace tiledag::detail
