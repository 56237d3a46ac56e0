#pragma once

// A forked child has only the thread that forked, so a lock that another one held would never be
// released. So fork waits until no thread holds one of ours, or is inside LLVM or NVRTC.

#include <cstdint>
#include <mutex>

namespace tiledag::detail {

/// Between these, another thread's fork waits. They nest. What runs between them must not wait for
/// the program: it runs none of the caller's code, and does not take Python's lock.
void delay_forks();
void allow_forks();

class ForkDelay {
 public:
  ForkDelay() { delay_forks(); }
  ~ForkDelay() { allow_forks(); }
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
};

/// A mutex that no child finds locked.
class ForkSafeMutex {
 public:
  void lock() {
    delay_forks();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    allow_forks();
  }

 private:
  std::mutex mutex_;
};

/// How many forks lie between the process that loaded the library and this one.
uint32_t fork_depth();

}  // namespace tiledag::detail
