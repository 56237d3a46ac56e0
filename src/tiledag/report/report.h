#pragma once

#include <string>

#include <tiledag/runtime/kernel.h>

namespace tiledag {

/// One HTML page that needs no other file: the graph, what the passes made of it, each kernel's
/// schedule, and all generated code. It shows a CPU and a GPU. The one that `target` does not name
/// is this machine's CPU, or sm_90. No kernel is run, and no GPU is needed.
std::string html_report(const Kernel& kernel, const SpecList& inputs, const Target& target = {},
                        const CallOptions& options = {});

/// A picture of the graph.
std::string to_svg(const Graph& graph);

}  // namespace tiledag
