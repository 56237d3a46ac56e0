#pragma once

// Names the step of the space's operator that spoils one case. It gives an empty text for none.

#include <string>

#include <tiledag/verify/space.h>

namespace tiledag::detail::verify {

/// The first step on the way to an output that is not finite, though it is in f64.
std::string overflowing_step(const Space& space, const Case& values, size_t output);

}  // namespace tiledag::detail::verify
