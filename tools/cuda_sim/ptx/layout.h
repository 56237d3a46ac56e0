#pragma once

#include "ptx/program.h"

namespace cuda_sim {

// Ranks a decoded kernel's instructions so that diverged lanes meet again as early as they can, and
// packs its slots so that a warp's registers stay in the host's cache.
void lay_out(Kernel& kernel);

}  // namespace cuda_sim
