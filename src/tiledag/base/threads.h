#pragma once

// What the library needs of POSIX threads: masks of signals, sleep, storage and stack.

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <functional>
#include <initializer_list>

namespace tiledag::detail {

/// Signals to this thread wait until this ends. Threads that start during its life leave them to
/// the program's own threads.
class BlockedSignals {
 public:
  explicit BlockedSignals(const sigset_t& signals) {
    pthread_sigmask(SIG_BLOCK, &signals, &callers_);
  }
  BlockedSignals() {
    sigset_t blocked;
    sigfillset(&blocked);
    // A fault that is blocked kills the process without calling its handler, which may be there to
    // report the fault, or to mend it.
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS})
      sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &callers_);
  }
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &callers_, nullptr); }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;

 private:
  sigset_t callers_;
};

/// Sleeps if the word has that value. It may return early, as after a signal.
inline void sleep_while(std::atomic<uint32_t>& word, uint32_t value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr, nullptr, 0);
}

inline void wake_sleepers(std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT32_MAX, nullptr, nullptr, 0);
}

/// The calling thread's own T, made on first use and destroyed when the thread ends. Unlike a
/// thread_local object, it can still be used from the destructors that run as the process exits.
template <class T>
T& per_thread() {
  static thread_local T* object = nullptr;
  if (object == nullptr) [[unlikely]] {
    static const pthread_key_t key = [] {
      pthread_key_t created = {};
      pthread_key_create(&created, [](void* ending) {
        object = nullptr;
        delete static_cast<T*>(ending);
      });
      return created;
    }();
    object = new T;
    pthread_setspecific(key, object);
  }
  return *object;
}

/// Runs `work`, which throws nothing, where it has megabytes of stack: on this thread if that has
/// them, else on a new one. Throws Error if none can be started.
void run_with_large_stack(std::function<void()> work);

}  // namespace tiledag::detail
