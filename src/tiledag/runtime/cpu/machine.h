#pragma once

// What the operating system says of this machine.

#include <tiledag/tiling/cpu/cpu_target.h>

namespace tiledag::detail {

inline constexpr int kMostThreads = 1024;

/// Fills in the sizes of the caches, where they can be found.
void read_cache_sizes(CpuTarget& target);

/// Gives this thread the main thread's affinity, in place of that of a pinned thread that made it.
void use_cores_of_process();

/// TILEDAG_NUM_THREADS, or else the cores that the affinity mask and the cgroup's quota allow.
int configured_threads();

}  // namespace tiledag::detail
