#include <tiledag/runtime/seed.h>

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>

namespace tiledag::detail {
namespace {

std::atomic<uint64_t> next_seed;

void draw_first_seed() {
  uint64_t seed = 0;
  if (getentropy(&seed, sizeof seed) != 0) {
    seed = std::chrono::system_clock::now().time_since_epoch().count() * getpid();
  }
  next_seed = seed;
}

}  // namespace

// Philox gives unrelated streams for neighbouring keys, so a count from a random start will do.
uint64_t fresh_seed() {
  [[maybe_unused]] static const int started = [] {
    draw_first_seed();
    return pthread_atfork(nullptr, nullptr, draw_first_seed);  // or workers would share their noise
  }();
  return next_seed.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace tiledag::detail
