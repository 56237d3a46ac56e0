#pragma once

// What the passes made of each written node.

#include <set>
#include <string>

#include <tiledag/report/side.h>

namespace tiledag::detail::report {

/// The written nodes that no kernel has anything of.
std::set<NodeId> removed_nodes(const FlatGraph& written, const Side& side);

/// A summary, and a table with a row for each operation.
std::string passes_html(const FlatGraph& written, const Side& side);

}  // namespace tiledag::detail::report
