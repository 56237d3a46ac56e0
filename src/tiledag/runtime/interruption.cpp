#include <tiledag/runtime/interruption.h>

#include <atomic>

namespace tiledag::detail {
namespace {

std::atomic<void (*)()> interruption_check = nullptr;

}  // namespace

void set_interruption_check(void (*check)()) { interruption_check = check; }

void check_for_interruption() {
  if (const auto check = interruption_check.load()) check();
}

}  // namespace tiledag::detail
