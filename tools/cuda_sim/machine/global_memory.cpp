#include "machine/global_memory.h"

#include <algorithm>
#include <cstring>

#include "fault.h"

namespace cuda_sim {
namespace {

constexpr u64 kAllocationGap = u64{1} << 24;

// The offset of the first state whose `mask` bits are not `wanted`, or `count`.
u64 first_mismatch(const uint8_t* states, u64 count, uint8_t mask, uint8_t wanted) {
  constexpr u64 kEachByte = 0x0101'0101'0101'0101;
  u64 at = 0;
  for (; at + 8 <= count; at += 8) {
    u64 eight = 0;
    std::memcpy(&eight, states + at, 8);
    if ((eight & mask * kEachByte) != wanted * kEachByte) break;
  }
  while (at < count && (states[at] & mask) == wanted) ++at;
  return at;
}

}  // namespace

bool Allocation::is_readable(u64 address, u64 bytes) const {
  return first_mismatch(states_at(address), bytes, kWritten | kPoisoned, kWritten) == bytes;
}

bool Allocation::is_unpoisoned(u64 address, u64 bytes) const {
  return first_mismatch(states_at(address), bytes, kPoisoned, 0) == bytes;
}

void Allocation::check_unpoisoned(u64 address, u64 bytes) const {
  const u64 bad = first_mismatch(states_at(address), bytes, kPoisoned, 0);
  if (bad == bytes) return;
  fail(kIllegalAddress, "out of bounds: byte ", address + bad - start, " of the ", size,
       "-byte allocation at ", Hex{start}, " is poisoned");
}

void Allocation::check_readable(u64 address, u64 bytes) const {
  const u64 bad = first_mismatch(states_at(address), bytes, kWritten | kPoisoned, kWritten);
  if (bad == bytes) return;
  check_unpoisoned(address, bytes);
  fail(kIllegalAddress, "unwritten memory: byte ", address + bad - start, " of the ", size,
       "-byte allocation at ", Hex{start}, " was never written");
}

void Allocation::mark_written(u64 address, u64 bytes) {
  check_unpoisoned(address, bytes);
  std::memset(states_at(address), kWritten, bytes);
}

void Allocation::change_states(u64 address, u64 bytes, uint8_t set, uint8_t clear) {
  uint8_t* state = states_at(address);
  for (u64 i = 0; i < bytes; ++i) state[i] = (state[i] & ~clear) | set;
}

void Allocation::read(u64 address, void* to, u64 bytes) const {
  check_readable(address, bytes);
  std::memcpy(to, data_at(address), bytes);
}

void Allocation::write(u64 address, const void* from, u64 bytes) {
  mark_written(address, bytes);
  std::memcpy(data_at(address), from, bytes);
}

Allocation& GlobalMemory::allocate(int device, u64 bytes) {
  Allocation allocation;
  // calloc maps large blocks lazily, so a huge allocation costs only the pages that are touched.
  allocation.data.reset(static_cast<uint8_t*>(std::calloc(bytes, 1)));
  allocation.states.reset(static_cast<uint8_t*>(std::calloc(bytes, 1)));
  if (!allocation.data || !allocation.states) fail(kOutOfMemory);
  // An odd multiple of 256, which is all the alignment that a driver promises.
  allocation.start = next_ + 256;
  allocation.size = bytes;
  allocation.device = device;
  next_ += (bytes / kAllocationGap + 2) * kAllocationGap;
  bytes_in_use_[device] += bytes;
  const u64 start = allocation.start;
  return allocations_.emplace(start, std::move(allocation)).first->second;
}

void GlobalMemory::release(u64 start) {
  const auto found = allocations_.find(start);
  if (found == allocations_.end()) return;
  bytes_in_use_[found->second.device] -= found->second.size;
  allocations_.erase(found);
}

Allocation* GlobalMemory::find(u64 address) {
  auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  Allocation& allocation = (--after)->second;
  return allocation.holds(address, 1) ? &allocation : nullptr;
}

Allocation& GlobalMemory::holding(u64 address, u64 bytes) {
  Allocation* allocation = find(address);
  if (allocation != nullptr && allocation->holds(address, bytes)) return *allocation;
  auto after = allocations_.upper_bound(address + kAllocationGap / 2);
  if (after != allocations_.begin()) {
    const Allocation& near = (--after)->second;
    if (address < near.start + near.size + kAllocationGap / 2) {
      fail(kIllegalAddress, "out of bounds: ", bytes, " bytes at offset ",
           static_cast<int64_t>(address - near.start), " of the ", near.size,
           "-byte allocation at ", Hex{near.start});
    }
  }
  fail(kIllegalAddress, "out of bounds: ", Hex{address}, " is in no live allocation");
}

void GlobalMemory::copy(u64 to, u64 from, u64 bytes) {
  const Allocation& target = holding(to, bytes);
  const Allocation& source = holding(from, bytes);
  target.check_unpoisoned(to, bytes);
  source.check_unpoisoned(from, bytes);
  std::memmove(target.data_at(to), source.data_at(from), bytes);
  std::memmove(target.states_at(to), source.states_at(from), bytes);
}

}  // namespace cuda_sim
