#pragma once

// The step of a hand-written node in an exported function.

#include <tiledag/export/export_target.h>

namespace tiledag::detail::exporting {

/// Writes what ExportTarget::write_step does, for the kernel of that number.
void write_node_step(const OpenNode& open, const OpenCpuKernel& kernel, size_t number,
                     CodeWriter& code);

}  // namespace tiledag::detail::exporting
