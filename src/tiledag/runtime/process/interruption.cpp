#include <tiledag/runtime/process/interruption.h>

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>

namespace tiledag::detail {
namespace {

std::atomic<void (*)()> interruption_check = nullptr;
std::atomic<void (*)(int)> hosts_handler = nullptr;
std::atomic<bool> has_seen_sigint = false;

bool is_main_thread() { return gettid() == getpid(); }

/// Notes a SIGINT on its way to the host's handler.
class SigintWatch {
 public:
  SigintWatch() {
    sigaction(SIGINT, nullptr, &before_);
    is_on_ = (before_.sa_flags & SA_SIGINFO) == 0 && before_.sa_handler != SIG_DFL &&
             before_.sa_handler != SIG_IGN && before_.sa_handler != note;
    if (!is_on_) return;
    hosts_handler = before_.sa_handler;
    struct sigaction watching = before_;
    watching.sa_handler = note;
    sigaction(SIGINT, &watching, nullptr);
  }
  ~SigintWatch() {
    if (is_on_) sigaction(SIGINT, &before_, nullptr);
    has_seen_sigint = false;
  }
  SigintWatch(const SigintWatch&) = delete;
  SigintWatch& operator=(const SigintWatch&) = delete;

 private:
  static void note(int number) {
    hosts_handler.load()(number);
    has_seen_sigint = true;
  }

  struct sigaction before_ = {};
  bool is_on_;
};

}  // namespace

void set_interruption_check(void (*check)()) { interruption_check = check; }

void run_interruptibly(const std::function<void()>& work) {
  const auto check = interruption_check.load();
  if (check == nullptr || !is_main_thread()) return work();
  // A check may have to wait for a busy thread, as for Python's lock, so they are spaced out.
  using Clock = std::chrono::steady_clock;
  static Clock::time_point next_check;
  while (true) {
    if (Clock::now() >= next_check) {
      check();
      next_check = Clock::now() + std::chrono::milliseconds(50);
    }
    try {
      const SigintWatch watch;
      return work();
    } catch (const Interrupted&) {
      next_check = {};
    }
  }
}

bool is_interrupted() { return has_seen_sigint && is_main_thread(); }

}  // namespace tiledag::detail
