#pragma once

#include <string>

#include <tiledag/verify/meter.h>
#include <tiledag/verify/sampler.h>
#include <tiledag/verify/space.h>

namespace tiledag::detail::verify {

// Names the node of the space's operator that spoils one case. It gives an empty text for none.

/// The first node on the way to an output that is not finite, though it is in f64.
std::string overflowing_node(const Space& space, const Case& values, size_t output);

/// The float inputs and results that check_accuracy looks at. At the ends of f32's range, any
/// product or sum of squares overflows on its way to a finite result.
Magnitudes examined_magnitudes(const Space& space);

/// Compares the space's operator with itself in f64. Adds to a report the worst error, and the
/// overflows and errors that the last digits of the inputs do not explain. Gives the count of cases
/// that the operator took.
int64_t check_accuracy(const Space& space, const Effort& effort, CheckReport& report);

}  // namespace tiledag::detail::verify
