#include "allocations.h"

#include <atomic>
#include <cstdlib>
#include <new>
#include <utility>

namespace {

std::atomic<int64_t> block_count = 0;
thread_local tiledag::test::AllocationPlan* current_plan = nullptr;

}  // namespace

[[gnu::noinline]] void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  if (auto* const plan = current_plan) {
    ++plan->count;
    if (plan->keeps_failing ? plan->has_failed() : plan->count == plan->fails_at) return nullptr;
  }
  void* const block = std::malloc(size);
  if (block != nullptr) ++block_count;
  return block;
}
[[gnu::noinline]] void* operator new(size_t size) {
  if (void* block = operator new(size, std::nothrow)) return block;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* block) noexcept {
  if (block != nullptr) --block_count;
  std::free(block);
}
[[gnu::noinline]] void operator delete(void* block, size_t /*size*/) noexcept {
  operator delete(block);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char* __asan_default_options() { return "allocator_may_return_null=1"; }

namespace tiledag::test {

int64_t live_blocks() { return block_count; }

PlannedAllocations::PlannedAllocations(AllocationPlan* plan)
    : outer_(std::exchange(current_plan, plan)) {}

PlannedAllocations::~PlannedAllocations() { current_plan = outer_; }

}  // namespace tiledag::test
