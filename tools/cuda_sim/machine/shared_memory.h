// A block's shared memory, which checks bounds, unwritten bytes and races.
#pragma once

#include <span>
#include <vector>

#include "ptx/program.h"

namespace cuda_sim {

// Two accesses to a byte race if they come from different threads, one writes, they are not both
// strong, and no barrier lies between them. Stores of the same value are let through.
class SharedMemory {
 public:
  // For each warp, the time before which its accesses are known to have happened.
  using Knowledge = std::array<u64, 32>;

  SharedMemory(const Kernel& kernel, uint32_t dynamic_bytes, int warps);

  void start_block();
  void sync_block() { everyone_synced_ = ++now_; }
  void sync_lanes(int warp, LaneMask lanes);
  // The two halves of a barrier among some of the warps.
  Knowledge arrive(int warp);
  void learn(int warp, const Knowledge& knowledge);

  const uint8_t* read(u64 address, int bytes, int thread, bool strong);
  void write(u64 address, const uint8_t* value, int bytes, int thread, bool strong);

  // A copy is a write that lasts until its thread waits for its group. Till then, any other access
  // to its bytes is a fault; from then on, other threads still need a barrier.
  void begin_copy(u64 address, const uint8_t* value, int bytes, int thread);
  void commit_copies(int thread) { ++copiers_[thread].groups; }
  void wait_for_copies(int thread, int64_t groups_left);

 private:
  struct Access {
    u64 time : 53;
    u64 thread : 10;
    u64 strong : 1;
  };
  static constexpr u64 kInFlight = (u64{1} << 53) - 1;  // the time of a copy that has not ended
  // Of the readers, the latest is kept, and one that is as far from it as possible.
  struct History {
    Access write, read, other_read;
  };
  struct Region {
    u64 start, size, storage;
  };

  struct Copy {
    u64 storage;
    int bytes;
    int64_t group;
  };
  struct Copier {
    std::vector<Copy> in_flight;
    int64_t groups = 0;  // committed
  };

  u64 locate(u64 address, int bytes) const;
  Access stamp(int thread, bool strong) const;
  static void record(Access& latest, Access current);
  bool ordered(Access earlier, int thread) const;
  u64 offset_in_variable(u64 address) const;
  void check(Access earlier, const char* did, Access current, u64 address) const;

  std::vector<Region> regions_;
  std::vector<uint8_t> data_;
  std::vector<History> histories_;
  std::vector<Knowledge> of_warps_;  // for each warp
  std::vector<Knowledge> of_lanes_;  // for each thread, about the lanes of its own warp
  std::vector<Copier> copiers_;      // for each thread
  int warps_;
  u64 now_ = 0, block_start_ = 0, everyone_synced_ = 0;
};

}  // namespace cuda_sim
