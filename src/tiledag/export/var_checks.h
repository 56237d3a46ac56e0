#pragma once

#include <optional>
#include <string>

#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail::exporting {

/// A C condition on `value` that holds where a Var's rule does. There is none for whole
/// numbers, which would need the math library.
std::optional<std::string> rule_condition(const VarRule& rule, const std::string& value);

}  // namespace tiledag::detail::exporting
