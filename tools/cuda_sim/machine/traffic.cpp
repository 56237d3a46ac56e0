#include "machine/traffic.h"

#include <algorithm>
#include <utility>

namespace cuda_sim {

void SectorCounter::start_block() {
  ++block_;
  filled_ = 0;
}

SectorCounter::Entry& SectorCounter::entry_for(u64 sector) {
  for (u64 at = sector * 0x9E37'79B9'7F4A'7C15 >> 32;; ++at) {
    Entry& entry = table_[at & (table_.size() - 1)];
    if (entry.block != block_ || entry.sector == sector) return entry;
  }
}

void SectorCounter::add_to_block(u64 sector, uint32_t used) {
  if (2 * filled_ > table_.size()) {
    for (const Entry& entry : std::exchange(table_, std::vector<Entry>(4 * table_.size()))) {
      if (entry.block == block_) entry_for(entry.sector) = entry;
    }
  }
  Entry& entry = entry_for(sector);
  if (entry.block != block_) {
    entry = {sector, 0, block_};
    ++filled_;
    ++totals_.block_sectors;
  }
  totals_.block_bytes_used += std::popcount(used & ~entry.used);
  entry.used |= used;
}

void SectorCounter::count_request(int lanes, int bytes) {
  const int width = std::countr_zero(static_cast<unsigned>(bytes));
  ++totals_.requests;
  ++totals_.requests_by_width[width];
  totals_.bytes_by_width[width] += lanes * bytes;
}

void SectorCounter::count_stretch(u64 start, int bytes) {
  count_request(kWarpSize, bytes);
  totals_.bytes_used += kWarpSize * bytes;
  const u64 last = start + kWarpSize * bytes - 1;
  for (u64 sector = start / 32; sector <= last / 32; ++sector) {
    uint32_t used = ~0U;
    if (sector == start / 32) used &= ~0U << start % 32;
    if (sector == last / 32) used &= ~0U >> (31 - last % 32);
    ++totals_.sectors;
    add_to_block(sector, used);
  }
}

void SectorCounter::count(const LaneAddresses& addresses, LaneMask lanes, int bytes) {
  count_request(std::popcount(lanes), bytes);

  std::array<u64, kWarpSize> sectors;
  std::array<uint32_t, kWarpSize> used;
  int distinct = 0;
  u64 highest = 0;
  for_each_lane(lanes, [&](int lane) {
    const u64 sector = addresses[lane] / 32;
    int at = sector > highest ? -1 : distinct - 1;
    while (at >= 0 && sectors[at] != sector) --at;
    if (at < 0) {
      at = distinct++;
      sectors[at] = sector;
      used[at] = 0;
      highest = std::max(highest, sector);
    }
    used[at] |= (~0U >> (32 - bytes)) << addresses[lane] % 32;
  });
  totals_.sectors += distinct;
  for (int i = 0; i < distinct; ++i) {
    totals_.bytes_used += std::popcount(used[i]);
    add_to_block(sectors[i], used[i]);
  }
}

// A pass serves 128 bytes: a whole warp of 4-byte accesses, half a warp of 8-byte ones, or a
// quarter of 16-byte ones. Lanes that want the same word share it.
int bank_conflicts(const LaneAddresses& addresses, LaneMask lanes, int bytes) {
  const int unit = std::max(bytes, 4);
  const int unit_log2 = std::countr_zero(static_cast<unsigned>(unit));
  const int group = 128 / unit;
  int conflicts = 0;
  for (int first = 0; first < kWarpSize; first += group) {
    std::array<std::array<u64, kWarpSize>, 32> wanted;
    std::array<int, 32> depths{};
    int deepest = 1;
    for_each_lane(lanes & (kAllLanes >> (kWarpSize - group) << first), [&](int lane) {
      const u64 word = addresses[lane] >> unit_log2;
      const u64 bank = word & (group - 1);
      int& depth = depths[bank];
      if (std::count(wanted[bank].begin(), wanted[bank].begin() + depth, word) != 0) return;
      wanted[bank][depth++] = word;
      deepest = std::max(deepest, depth);
    });
    conflicts += deepest - 1;
  }
  return conflicts;
}

}  // namespace cuda_sim
