#pragma once

#include <string>

#include <tiledag/dag/ir/graph.h>

namespace tiledag::detail {

/// The graph of a DAG type in a C++ header, which the host compiler ($CXX, else c++) builds into a
/// module that is then loaded. Throws Error with the compiler's first errors.
Graph graph_from_header(const std::string& file, const std::string& type);

}  // namespace tiledag::detail
