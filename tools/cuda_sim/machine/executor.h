#pragma once

#include <vector>

#include "control.h"
#include "machine/global_memory.h"
#include "ptx/program.h"

namespace cuda_sim {

struct Launch {
  Dim3 grid, block;
  uint32_t dynamic_shared_bytes;
  std::vector<uint8_t> params;
  int device;
  u64 step_limit;  // for each warp
};

// Runs a whole grid. The first fault stops it, and names the kernel, line, block and thread.
void execute(const Kernel& kernel, const Launch& launch, GlobalMemory& memory,
             TiledagSimCounters& counters);

}  // namespace cuda_sim
