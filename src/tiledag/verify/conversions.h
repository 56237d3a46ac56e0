#pragma once

#include <tiledag/verify/space.h>

namespace tiledag::detail::verify {

/// Adds to a report the cast chains, double roundings and constants of the space's operator that
/// change a result. Each suspect is mended in a copy of the graph, which is then compared with it.
void check_conversions(const Space& space, const Effort& effort, CheckReport& report);

}  // namespace tiledag::detail::verify
