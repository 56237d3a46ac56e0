#pragma once

// Users' names, made safe for generated source.

#include <string>
#include <string_view>
#include <vector>

#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail::gpu {

/// Distinct identifiers, none of which means anything else in a kernel.
struct SourceNames {
  explicit SourceNames(const FlatGraph& graph);

  std::string kernel;
  std::vector<std::string> operands;  ///< the inputs, then the outputs
  std::vector<std::string> vars;
};

/// Whether a word is one of C++'s, or a macro or a function that every kernel sees.
bool is_keyword(const std::string& word);

/// The name of a value that the user did not name.
std::string computed_name(const FlatGraph& graph, NodeId id);

/// Text that cannot end, or run on from, a `//` comment.
std::string comment_text(std::string_view text);

}  // namespace tiledag::detail::gpu
