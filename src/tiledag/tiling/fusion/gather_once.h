#pragma once

// Copies a small strided input densely, where a region would gather its elements again and again.
// A depthwise convolution of a channels-last image runs along c, and so across its weights:
//
//   x[h, w, c] * weight[c, 0, 0]    ->    t[c] = weight[c, 0, 0];  x[h, w, c] * t[c]

#include <vector>

#include <tiledag/tiling/fusion/region_builder.h>
#include <tiledag/tiling/node_step.h>

namespace tiledag::detail {

std::vector<CallStep> gather_once(std::vector<CallStep> steps, Temporaries& temporaries);

}  // namespace tiledag::detail
