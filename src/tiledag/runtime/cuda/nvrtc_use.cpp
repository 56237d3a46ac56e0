#include <tiledag/runtime/cuda/nvrtc_use.h>

#include <chrono>
#include <cstdlib>
#include <thread>

#include <tiledag/base/fail.h>
#include <tiledag/base/threads.h>

namespace tiledag::detail {
namespace {

std::atomic<uint32_t> nvrtc_users;
std::atomic<pid_t> exiting_thread;
thread_local uint32_t own_nvrtc_uses = 0;

// A signal's handler may call exit in the middle of a compile, which then never ends.
void end_nvrtc_uses() {
  exiting_thread = gettid();
  for (uint32_t users = nvrtc_users; users > own_nvrtc_uses; users = nvrtc_users)
    sleep_while(nvrtc_users, users);
}

void leave_nvrtc() {
  --nvrtc_users;
  --own_nvrtc_uses;
  if (exiting_thread != 0) wake_sleepers(nvrtc_users);
}

// Exit handlers run last to first, and NVRTC adds its own in the middle of a compile. Only the
// exiting thread's thread_local objects are sure to be destroyed before all of them.
[[gnu::constructor]] void watch_exit_of_main_thread() {
  struct Watch {
    ~Watch() { end_nvrtc_uses(); }
  };
  if (gettid() == getpid()) {
    [[maybe_unused]] thread_local const Watch watch;
  }
}

/// The next best, for any other thread. This is not atexit, which static_objects.cpp disables.
void watch_exit_of_other_threads() {
  [[maybe_unused]] static const int added = on_exit([](int, void*) { end_nvrtc_uses(); }, nullptr);
}

}  // namespace

NvrtcUse::NvrtcUse() {
  ++own_nvrtc_uses;
  ++nvrtc_users;
  if (exiting_thread == 0) return;
  leave_nvrtc();
  // An error that nothing catches would abort the process, which is about to end well. But exit
  // may also be waiting to join this thread.
  constexpr std::chrono::seconds kUsualExit(5);
  if (exiting_thread != gettid()) std::this_thread::sleep_for(kUsualExit);
  fail("the process is exiting, so NVRTC can compile no more kernels");
}

NvrtcUse::~NvrtcUse() {
  watch_exit_of_other_threads();
  leave_nvrtc();
}

}  // namespace tiledag::detail
