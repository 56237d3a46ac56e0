#pragma once

// Machines that do not exist. Planners know a machine only by its description, so on one with tiny
// caches, and tasks that cost nothing to start, small tensors take the paths of large ones: many
// tiles, threads, pieces, streaming stores and 64-bit indices.

#include <optional>

#include <tiledag/runtime/cpu/cpu_backend.h>
#include <tiledag/runtime/cuda/cuda_backend.h>
#include <tiledag/runtime/pipeline.h>

#include "support/cases/choices.h"

namespace tiledag::test {

/// A tiny machine's L2 holds part of a row, and a small one's a few rows.
enum class MachineSize : uint8_t { real, small, tiny };

/// One time in `odds`, it is not the real one.
MachineSize draw_machine(Choices& choices, int odds);

detail::CpuTarget resized(detail::CpuTarget target, MachineSize size);
detail::GpuTarget resized(detail::GpuTarget target, MachineSize size);

/// This machine's processor. With TILEDAG_TEST_AVX512 set, it has AVX-512's registers.
const detail::CpuTarget& this_cpu();

Kernel on_machine(const Kernel& kernel, const detail::CpuTarget& target);
Kernel on_machine(const Kernel& kernel, const detail::GpuTarget& target);
Kernel on_machine(const Kernel& kernel, Device device, MachineSize size,
                  std::optional<detail::ScheduleKind> schedule = {});

/// Plans a call for processors that this machine may not be, and has LLVM verify that IR. Throws
/// for the first that fails.
void verify_for_other_hosts(const Kernel& kernel, const detail::CallSpec& call,
                            MachineSize size = MachineSize::real,
                            std::optional<detail::ScheduleKind> schedule = {});

}  // namespace tiledag::test
