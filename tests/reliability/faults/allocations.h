#pragma once

// This program replaces operator new, to count its blocks and to make it fail.

#include <cstdint>

namespace tiledag::test {

int64_t live_blocks();

/// What operator new does on this thread.
struct AllocationPlan {
  int64_t fails_at = 0;  ///< 1 is the next, and 0 is none
  bool keeps_failing = false;
  int64_t count = 0;

  bool has_failed() const { return fails_at > 0 && count >= fails_at; }
};

/// Follows a plan while it lives. With null, nothing fails or is counted.
class PlannedAllocations {
 public:
  explicit PlannedAllocations(AllocationPlan* plan);
  PlannedAllocations(const PlannedAllocations&) = delete;
  PlannedAllocations& operator=(const PlannedAllocations&) = delete;
  ~PlannedAllocations();

 private:
  AllocationPlan* outer_;
};

}  // namespace tiledag::test
