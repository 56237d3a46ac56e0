#pragma once

#include <tiledag/dag/ir/node.h>

namespace tiledag::detail::gumbel {

/// As NodeDefinition::reference.
void evaluate_plainly(const NodeSite& site, std::span<const Elements> operands,
                      std::span<Elements> results);

}  // namespace tiledag::detail::gumbel
