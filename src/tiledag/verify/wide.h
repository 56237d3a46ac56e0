#pragma once

#include <vector>

#include <tiledag/verify/space.h>

namespace tiledag::detail::verify {

/// For each node, whether it comes from constants and Vars alone.
std::vector<bool> uniform_nodes(const Space& space, const FlatGraph& graph);

/// Whether a graph takes and gives no floats, so that floats are only its means.
bool is_on_integers(const Space& space, const FlatGraph& graph);

/// The same formula, with its float nodes and outputs in f64, and also the inputs that are floats
/// or are only used as such. What comes from constants and Vars alone is taken as given. So is the
/// conversion of a computed integer to a float, unless is_on_integers.
Closed widened(const Space& space, const Closed& closed);
/// The inputs for that.
Case widened(const Space& space, Case values);

}  // namespace tiledag::detail::verify
