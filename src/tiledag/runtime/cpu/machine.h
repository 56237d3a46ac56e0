#pragma once

// What the operating system says of this machine.

#include <optional>
#include <string>

#include <tiledag/tiling/cpu/cpu_target.h>

namespace tiledag::detail {

inline constexpr int kMostThreads = 1024;

/// Fills in the sizes of the caches, where they can be found.
void read_cache_sizes(CpuTarget& target);

/// Gives this thread the main thread's affinity, in place of that of a pinned thread that made it.
void use_cores_of_process();

/// The cores that the quotas of this process's control groups allow, if any has one. The kernel's
/// files are read below `root`.
std::optional<int64_t> cgroup_cores(const std::string& root = "");

/// TILEDAG_NUM_THREADS, or else the cores that the affinity mask and the cgroup's quota allow.
int configured_threads();

}  // namespace tiledag::detail
