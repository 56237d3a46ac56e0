#pragma once

#include <cstdint>

namespace tiledag::detail {

/// Units of work that may run in any order, on any thread.
class ParallelWork {
 public:
  /// Gets this thread ready, and says whether it can take part.
  virtual bool join() const noexcept = 0;
  virtual void run(int64_t begin, int64_t end) const noexcept = 0;

 protected:
  ~ParallelWork() = default;
};

/// The threads that a call may use, the caller's among them.
int thread_count();
/// For later calls. Throws Error for a count that is out of range.
void set_thread_count(int64_t threads);

/// Runs the units [0, count) on at most `threads` threads and at most thread_count(), the caller's
/// too, which must already have joined. It takes no lock: if another call has the pool, the caller
/// works alone.
void run_in_parallel(const ParallelWork& work, int64_t count, int threads);

}  // namespace tiledag::detail
