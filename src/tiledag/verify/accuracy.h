#pragma once

#include <tiledag/verify/sampler.h>

namespace tiledag::detail::verify {

/// With a smaller input, only a result that is not finite counts as wrong.
inline constexpr double kLeastForErrors = 0x1p-40;

/// The float inputs and results that check_accuracy looks at. At the ends of f32's range, any
/// product or sum of squares overflows on its way to a finite result.
Magnitudes examined_magnitudes(const Space& space);

/// Compares the space's operator with itself in f64. Adds to a report the worst error, and the
/// overflows and errors that the last digits of the inputs do not explain. Gives the count of cases
/// that the operator took.
int64_t check_accuracy(const Space& space, const Effort& effort, CheckReport& report);

}  // namespace tiledag::detail::verify
