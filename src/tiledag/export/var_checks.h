#pragma once

#include <optional>
#include <string>

#include <tiledag/dag/flat_graph.h>

namespace tiledag::detail::exporting {

/// A C condition on `value` that holds where a Var's rule does. A rule is only a function, so its
/// ends are found by bisection; there is nothing for one that does not prove to be a range.
std::optional<std::string> rule_condition(const VarRule& rule, const std::string& value);

}  // namespace tiledag::detail::exporting
