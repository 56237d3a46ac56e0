#pragma once

#include <string>
#include <string_view>

#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail {

/// The text of a .tdg file. Two graphs have the same text only if they are the same graph.
std::string print_graph(const FlatGraph& graph);

/// Throws Error, naming `origin` and the line, for a text that is cut off, foreign or ill-typed.
FlatGraph parse_graph(std::string_view text, std::string_view origin);

}  // namespace tiledag::detail
