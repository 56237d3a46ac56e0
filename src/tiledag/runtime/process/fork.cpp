#include <tiledag/runtime/process/fork.h>

#include <pthread.h>

#include <tiledag/base/threads.h>

namespace tiledag::detail {
namespace {

/// Counts the threads that delay forks, and in units of kOneFork the forks that are under way.
std::atomic<uint32_t> fork_gate;
constexpr uint32_t kOneFork = 1 << 20;

thread_local int nested_delays = 0;
uint32_t forks_since_loading = 0;

// The forking thread counts as being inside, so that other fork handlers may call the library.
void before_fork() {
  fork_gate += kOneFork;
  // A crash handler may fork on a thread that is inside already, and that the others wait for.
  if (nested_delays++ > 0) return;
  for (uint32_t gate = fork_gate; gate % kOneFork != 0; gate = fork_gate)
    sleep_while(fork_gate, gate);
}

void after_fork_in_parent() {
  --nested_delays;
  fork_gate -= kOneFork;
  wake_sleepers(fork_gate);
}

void after_fork_in_child() {
  fork_gate = --nested_delays > 0 ? 1 : 0;
  ++forks_since_loading;
}

[[gnu::constructor]] void watch_forks() {
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

}  // namespace

void delay_forks() {
  if (nested_delays++ > 0) return;
  while (true) {
    uint32_t gate = fork_gate;
    if (gate >= kOneFork) {
      sleep_while(fork_gate, gate);
    } else if (fork_gate.compare_exchange_weak(gate, gate + 1)) {
      return;
    }
  }
}

void allow_forks() {
  if (--nested_delays == 0 && --fork_gate >= kOneFork) wake_sleepers(fork_gate);
}

uint32_t fork_depth() { return forks_since_loading; }

}  // namespace tiledag::detail
