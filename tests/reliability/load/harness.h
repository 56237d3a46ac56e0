#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <string>

#include <tiledag/tiledag.h>

#include "support/devices.h"

namespace tiledag::test {

inline constexpr int64_t kEnoughForThePool = 1 << 19;

/// Runs the body in a process in which nothing has been made yet, with no disk cache and a pool of
/// four threads. The test fails unless that process then exits well.
void in_new_process(const std::function<void()>& body);

/// What `work` returns in a forked child, or else how the child ended. One that hangs is killed.
std::string in_forked_child(const std::function<std::string()>& work);

/// Starts the threads together, and waits for them all.
void on_threads(int count, const std::function<void(int thread)>& work);

/// x + number, for i32. Each number is a kernel of its own.
Kernel adding(int number, const std::string& name = {});
/// Whether a kernel of `adding` does so.
bool adds(const Kernel& kernel, int number, Device device = Device::cpu(), int64_t count = 3);

/// Takes that much room in the code cache, as a large kernel would. So a few dozen turn it over.
void crowd_code_cache(size_t bytes);

/// A name for each number. A CUDA source has only its start, so with a disk cache NVRTC runs once.
std::string name_with_late_number(int number);

std::chrono::nanoseconds cpu_time_of_process();

}  // namespace tiledag::test
