// What a warp's memory request would cost on a GPU.
#pragma once

#include <vector>

#include "control.h"
#include "ptx/program.h"

namespace cuda_sim {

using LaneAddresses = std::array<u64, kWarpSize>;

// Counts the sectors of one direction of global traffic. Addresses are aligned to `bytes`.
class SectorCounter {
 public:
  explicit SectorCounter(TiledagSimTraffic& totals) : totals_(totals), table_(256) {}

  void start_block();
  void count(const LaneAddresses& addresses, LaneMask lanes, int bytes);

  // A whole warp, whose lanes follow one another from `start`.
  void count_stretch(u64 start, int bytes);

 private:
  struct Entry {
    u64 sector = 0;
    uint32_t used = 0;   // a bit for each byte
    uint32_t block = 0;  // entries of earlier blocks are vacant
  };

  void count_request(int lanes, int bytes);
  Entry& entry_for(u64 sector);
  void add_to_block(u64 sector, uint32_t used);

  TiledagSimTraffic& totals_;
  std::vector<Entry> table_;
  size_t filled_ = 0;
  uint32_t block_ = 0;
};

// The passes over shared memory's 32 banks that a request takes, beyond the fewest for its width.
int bank_conflicts(const LaneAddresses& addresses, LaneMask lanes, int bytes);

}  // namespace cuda_sim
