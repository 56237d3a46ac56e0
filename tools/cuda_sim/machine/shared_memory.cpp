#include "machine/shared_memory.h"

#include <algorithm>
#include <cstring>

#include "fault.h"

namespace cuda_sim {

SharedMemory::SharedMemory(const Kernel& kernel, uint32_t dynamic_bytes, int warps)
    : of_warps_(warps), copiers_(warps * kWarpSize), warps_(warps) {
  u64 total = 0;
  for (const Kernel::Range& variable : kernel.shared) {
    regions_.push_back({variable.start, regions_.empty() ? dynamic_bytes : variable.size, total});
    total += regions_.back().size;
  }
  data_.resize(total);
  histories_.resize(total);
}

void SharedMemory::start_block() {
  for (int thread = 0; thread < warps_ * kWarpSize; ++thread) {
    if (!copiers_[thread].in_flight.empty()) wait_for_copies(thread, -1);
  }
  block_start_ = everyone_synced_ = ++now_;
}

void SharedMemory::sync_lanes(int warp, LaneMask lanes) {
  of_lanes_.resize(warps_ * kWarpSize);
  Knowledge* threads = &of_lanes_[warp * kWarpSize];
  Knowledge joint{};
  ++now_;
  if (lanes != kAllLanes) {
    for_each_lane(lanes, [&](int lane) {
      for (int i = 0; i < kWarpSize; ++i) joint[i] = std::max(joint[i], threads[lane][i]);
    });
  }
  for_each_lane(lanes, [&](int lane) { joint[lane] = now_; });
  for_each_lane(lanes, [&](int lane) { threads[lane] = joint; });
}

SharedMemory::Knowledge SharedMemory::arrive(int warp) {
  Knowledge knowledge = of_warps_[warp];
  knowledge[warp] = ++now_;
  return knowledge;
}

void SharedMemory::learn(int warp, const Knowledge& knowledge) {
  for (int i = 0; i < warps_; ++i) of_warps_[warp][i] = std::max(of_warps_[warp][i], knowledge[i]);
}

u64 SharedMemory::locate(u64 address, int bytes) const {
  // Rounded, so that an address just below a variable is blamed on it.
  const u64 index = ((address + (1 << (kSharedStrideLog2 - 2))) >> kSharedStrideLog2) - 1;
  if (index >= regions_.size()) {
    fail(kIllegalAddress, "out of bounds: ", Hex{address}, " is in no shared variable");
  }
  const Region& region = regions_[index];
  if (address < region.start || address + bytes > region.start + region.size) {
    fail(kIllegalAddress, "out of bounds: ", bytes, " bytes at offset ",
         static_cast<int64_t>(address - region.start), " of a ", region.size,
         "-byte shared variable");
  }
  return region.storage + (address - region.start);
}

SharedMemory::Access SharedMemory::stamp(int thread, bool strong) const {
  return {now_, static_cast<u64>(thread), strong};
}

// A thread's strong access must not hide its own plain one, which others could still race with.
void SharedMemory::record(Access& latest, Access current) {
  if (latest.time == current.time && latest.thread == current.thread)
    current.strong &= latest.strong;
  latest = current;
}

bool SharedMemory::ordered(Access earlier, int thread) const {
  const auto other = static_cast<int>(earlier.thread);
  if (earlier.time < everyone_synced_ || other == thread) return true;
  if (earlier.time < of_warps_[thread / kWarpSize][other / kWarpSize]) return true;
  return other / kWarpSize == thread / kWarpSize && !of_lanes_.empty() &&
         earlier.time < of_lanes_[thread][other % kWarpSize];
}

u64 SharedMemory::offset_in_variable(u64 address) const {
  return address - regions_[(address >> kSharedStrideLog2) - 1].start;
}

void SharedMemory::check(Access earlier, const char* did, Access current, u64 address) const {
  if (earlier.time == kInFlight) {
    fail(kLaunchFailed, "shared-memory race: thread ", u64{earlier.thread}, " copies to byte ",
         offset_in_variable(address), " of the variable, and has not waited for the copy");
  }
  if (ordered(earlier, static_cast<int>(current.thread)) || (earlier.strong && current.strong)) {
    return;
  }
  fail(kLaunchFailed, "shared-memory race: thread ", u64{earlier.thread}, " ", did, " byte ",
       offset_in_variable(address), " of the variable, with no barrier since");
}

const uint8_t* SharedMemory::read(u64 address, int bytes, int thread, bool strong) {
  const u64 at = locate(address, bytes);
  const Access current = stamp(thread, strong);
  History previous{};
  for (int i = 0; i < bytes; ++i) {
    History& history = histories_[at + i];
    // The bytes of a wide access mostly have the same past, and so the same future.
    if (i > 0 && std::memcmp(&history, &previous, sizeof history) == 0) {
      history = histories_[at + i - 1];
      continue;
    }
    previous = history;
    if (history.write.time < block_start_) {
      fail(kIllegalAddress, "unwritten memory: byte ", offset_in_variable(address + i),
           " of the shared variable was never written");
    }
    if (history.write.time >= everyone_synced_) check(history.write, "wrote", current, address + i);
    if (history.read.time >= everyone_synced_ && history.read.thread != current.thread &&
        (history.other_read.time < everyone_synced_ ||
         history.other_read.thread / kWarpSize == current.thread / kWarpSize)) {
      history.other_read = history.read;
    }
    record(history.read, current);
  }
  return &data_[at];
}

void SharedMemory::write(u64 address, const uint8_t* value, int bytes, int thread, bool strong) {
  const u64 at = locate(address, bytes);
  const Access current = stamp(thread, strong);
  for (int i = 0; i < bytes; ++i) {
    History& history = histories_[at + i];
    if (history.write.time >= everyone_synced_ &&
        (data_[at + i] != value[i] || history.write.time == kInFlight)) {
      check(history.write, "wrote", current, address + i);
    }
    if (history.read.time >= everyone_synced_) {
      check(history.read, "read", current, address + i);
      check(history.other_read, "read", current, address + i);
    }
    record(history.write, current);
    data_[at + i] = value[i];
  }
}

void SharedMemory::begin_copy(u64 address, const uint8_t* value, int bytes, int thread) {
  write(address, value, bytes, thread, false);
  const u64 at = locate(address, bytes);
  for (int i = 0; i < bytes; ++i) histories_[at + i].write.time = kInFlight;
  copiers_[thread].in_flight.push_back({at, bytes, copiers_[thread].groups});
}

void SharedMemory::wait_for_copies(int thread, int64_t groups_left) {
  auto& [in_flight, groups] = copiers_[thread];
  auto copy = in_flight.begin();
  for (; copy != in_flight.end() && copy->group < groups - groups_left; ++copy) {
    for (int i = 0; i < copy->bytes; ++i)
      histories_[copy->storage + i].write = stamp(thread, false);
  }
  in_flight.erase(in_flight.begin(), copy);
}

}  // namespace cuda_sim
