// One memory instruction of one warp: finds each lane's bytes, checks them, and counts the cost.
#pragma once

#include <span>

#include "machine/global_memory.h"
#include "machine/shared_memory.h"
#include "machine/traffic.h"
#include "machine/warp.h"

namespace cuda_sim {

// All the memory that a launch can reach.
struct Memories {
  GlobalMemory& global;
  int device;
  std::span<const uint8_t> params;
  SharedMemory shared;
  SectorCounter loads, stores;
};

class Request {
 public:
  // The instruction's first input is the base address, `mode.from` is its type, and each lane moves
  // `bytes` bytes.
  Request(Warp& warp, const Instruction& instruction, int bytes);
  Request(Warp& warp, Slot base, int64_t offset, Mode mode, int bytes);

  const uint8_t* read(int lane);
  void write(int lane, const uint8_t* value);
  // The same for all lanes at once, if they cover one stretch of global memory in order and it is
  // free of faults. Otherwise these give null, and the lanes must be taken one by one.
  const uint8_t* read_stretch(LaneMask lanes);
  uint8_t* write_stretch(LaneMask lanes);
  // Faults unless the address is in shared memory.
  const uint8_t* read_shared(int lane);
  // The two ends of an asynchronous copy. Only the first `bytes` of its source need exist.
  void read_global_prefix(int lane, uint8_t* value, uint32_t bytes);
  void begin_copy(int lane, const uint8_t* value);
  void count_loads();
  void count_stores();

 private:
  Space resolve(int lane);
  Allocation* find_stretch(LaneMask lanes);
  Allocation& allocation_at(u64 address, u64 bytes);
  uint8_t* local_at(int lane, u64 address);
  void count_shared();

  Warp& warp_;
  Memories& memories_;
  const Lanes& base_;
  const u64 offset_;
  const Mode mode_;
  const int bytes_;
  Allocation* recent_ = nullptr;
  LaneAddresses addresses_;
  LaneMask global_lanes_ = 0, shared_lanes_ = 0;
  u64 local_bytes_ = 0;
};

}  // namespace cuda_sim
