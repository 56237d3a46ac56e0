#pragma once

#include <functional>

#include <tiledag/verify/runner.h>
#include <tiledag/verify/sampler.h>

namespace tiledag::detail::verify {

/// About how many binary digits it takes to write a case down.
double size_of_case(const Case& values);

/// The smallest case that a bounded search finds from `values` on, of which `shows` holds in the
/// interpreter. Nothing, if it does not hold there of `values`.
std::optional<Case> confirmed_and_shrunk(const Space& space, const Case& values,
                                         const Magnitudes& magnitudes,
                                         const std::function<bool(const Case&, Engine)>& shows);

}  // namespace tiledag::detail::verify
