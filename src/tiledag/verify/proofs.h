#pragma once

// Two ways to settle a diff that sampling cannot. Each compares the space's two operators.

#include <optional>

#include <tiledag/verify/space.h>

namespace tiledag::detail::verify {

/// Whether the two are one graph, after rewrites that hold for every input.
bool simplify_alike(const Space& space);

/// Whether one kernel can try every case within seconds.
bool can_sweep(const Space& space);
/// Tries every case, and gives the first on which the two differ.
std::optional<Case> sweep(const Space& space);

}  // namespace tiledag::detail::verify
