#pragma once

#include <string>
#include <vector>

#include <tiledag/runtime/kernel.h>

namespace tiledag {

struct ExportOptions {
  /// The C function's name, and the stem of the files'. By default the files have the operator's
  /// name, and the function has "tiledag_" before that.
  std::string name = {};
  Target target = {};
  CallOptions call = {};
};

/// Writes a C header, and an object file (for a CPU) or a .cu file (for a GPU), that run the kernel
/// for any sizes of such inputs' ranks and layout, and need nothing of tiledag. The folder is made
/// if it is missing. All files are written, or none. Gives their paths, the header's first.
std::vector<std::string> export_kernel(const Kernel& kernel, const SpecList& inputs,
                                       const std::string& folder,
                                       const ExportOptions& options = {});

}  // namespace tiledag
