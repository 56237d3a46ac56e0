#pragma once

#include <pthread.h>

#include <csignal>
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

}  // namespace tiledag::detail
