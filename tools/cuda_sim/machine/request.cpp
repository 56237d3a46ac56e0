#include "machine/request.h"

#include <algorithm>

#include "fault.h"

namespace cuda_sim {

Request::Request(Warp& warp, const Instruction& instruction, int bytes)
    : Request(warp, instruction.input(0), instruction.offset, instruction.mode, bytes) {}

Request::Request(Warp& warp, Slot base, int64_t offset, Mode mode, int bytes)
    : warp_(warp),
      memories_(*warp.memories),
      base_(warp[base]),
      offset_(offset),
      mode_(mode),
      bytes_(bytes) {}

Space Request::resolve(int lane) {
  warp_.blamed_lane = lane;
  u64& address = addresses_[lane] = zero_extend(base_[lane] + offset_, mode_.from.bits);
  if ((address & (bytes_ - 1)) != 0) {
    fail(kMisalignedAddress, "misaligned: ", bytes_, " bytes at ", Hex{address});
  }
  if (mode_.space == Space::kParam && address >= kLocalBase) return Space::kCallParam;
  if (mode_.space != Space::kGeneric) return mode_.space;
  const Space space = space_of_generic(address);
  if (space != Space::kGlobal) address -= kWindow;
  return space;
}

Allocation& Request::allocation_at(u64 address, u64 bytes) {
  if (recent_ != nullptr && recent_->holds(address, bytes)) return *recent_;
  recent_ = &memories_.global.holding(address, bytes);
  if (recent_->device != memories_.device) {
    fail(kIllegalAddress, Hex{address}, " is on device ", recent_->device,
         ", and the kernel runs on device ", memories_.device);
  }
  return *recent_;
}

uint8_t* Request::local_at(int lane, u64 address) {
  const u64 frame_bytes = warp_.frames.size() / kWarpSize;
  const u64 offset = address - kLocalBase;
  if (offset >= frame_bytes || offset + bytes_ > frame_bytes) {
    fail(kIllegalAddress, "out of bounds: ", bytes_, " bytes at offset ",
         static_cast<int64_t>(offset), " of ", frame_bytes, " bytes of local memory");
  }
  return &warp_.frames[lane * frame_bytes + offset];
}

const uint8_t* Request::read(int lane) {
  const Space space = resolve(lane);
  const u64 address = addresses_[lane];
  switch (space) {
    case Space::kShared:
      shared_lanes_ |= 1U << lane;
      return memories_.shared.read(address, bytes_, warp_.index * kWarpSize + lane, mode_.strong);
    case Space::kLocal: local_bytes_ += bytes_; return local_at(lane, address);
    case Space::kCallParam: return local_at(lane, address);
    case Space::kParam: {
      const u64 offset = address - kParamBase;
      if (offset >= memories_.params.size() || offset + bytes_ > memories_.params.size()) {
        fail(kIllegalAddress, "out of bounds: ", bytes_, " bytes at offset ",
             static_cast<int64_t>(offset), " of ", memories_.params.size(), " bytes of parameters");
      }
      return &memories_.params[offset];
    }
    default: {
      const Allocation& allocation = allocation_at(address, bytes_);
      allocation.check_readable(address, bytes_);
      if (allocation.owner != Allocation::kModuleConstant) global_lanes_ |= 1U << lane;
      return allocation.data_at(address);
    }
  }
}

void Request::write(int lane, const uint8_t* value) {
  const Space space = resolve(lane);
  const u64 address = addresses_[lane];
  switch (space) {
    case Space::kShared:
      shared_lanes_ |= 1U << lane;
      memories_.shared.write(address, value, bytes_, warp_.index * kWarpSize + lane, mode_.strong);
      break;
    case Space::kLocal: local_bytes_ += bytes_; [[fallthrough]];
    case Space::kCallParam: std::copy_n(value, bytes_, local_at(lane, address)); break;
    case Space::kParam: fail(kIllegalAddress, "a kernel's parameters are read-only");
    default: {
      Allocation& allocation = allocation_at(address, bytes_);
      if (allocation.owner == Allocation::kModuleConstant) {
        fail(kIllegalAddress, "constant memory is read-only");
      }
      allocation.write(address, value, bytes_);
      global_lanes_ |= 1U << lane;
    }
  }
}

const uint8_t* Request::read_shared(int lane) {
  const uint8_t* bytes = read(lane);
  if ((shared_lanes_ >> lane & 1) == 0) {
    fail(kIllegalAddress, Hex{addresses_[lane]}, " is not in shared memory");
  }
  return bytes;
}

void Request::read_global_prefix(int lane, uint8_t* value, uint32_t bytes) {
  resolve(lane);
  if (bytes == 0) return;
  allocation_at(addresses_[lane], bytes).read(addresses_[lane], value, bytes);
  global_lanes_ |= 1U << lane;
}

void Request::begin_copy(int lane, const uint8_t* value) {
  resolve(lane);
  shared_lanes_ |= 1U << lane;
  memories_.shared.begin_copy(addresses_[lane], value, bytes_, warp_.index * kWarpSize + lane);
}

Allocation* Request::find_stretch(LaneMask lanes) {
  if (lanes != kAllLanes || mode_.space > Space::kGlobal || mode_.from != kU64) return nullptr;
  u64 stray = 0;
  for (int lane = 0; lane < kWarpSize; ++lane)
    stray |= base_[lane] - base_[0] - static_cast<u64>(lane * bytes_);
  const u64 start = addresses_[0] = base_[0] + offset_;
  if (stray != 0 || (start & (bytes_ - 1)) != 0) return nullptr;
  Allocation* allocation = memories_.global.find(start);
  const bool usable = allocation != nullptr && allocation->holds(start, kWarpSize * bytes_) &&
                      allocation->device == memories_.device &&
                      allocation->owner != Allocation::kModuleConstant;
  return usable ? allocation : nullptr;
}

const uint8_t* Request::read_stretch(LaneMask lanes) {
  const Allocation* allocation = find_stretch(lanes);
  if (allocation == nullptr || !allocation->is_readable(addresses_[0], kWarpSize * bytes_))
    return nullptr;
  memories_.loads.count_stretch(addresses_[0], bytes_);
  return allocation->data_at(addresses_[0]);
}

uint8_t* Request::write_stretch(LaneMask lanes) {
  Allocation* allocation = find_stretch(lanes);
  if (allocation == nullptr || !allocation->is_unpoisoned(addresses_[0], kWarpSize * bytes_))
    return nullptr;
  std::fill_n(allocation->states_at(addresses_[0]), kWarpSize * bytes_, Allocation::kWritten);
  memories_.stores.count_stretch(addresses_[0], bytes_);
  return allocation->data_at(addresses_[0]);
}

void Request::count_shared() {
  if (shared_lanes_ == 0) return;
  ++warp_.counters->shared_requests;
  warp_.counters->shared_bank_conflicts += bank_conflicts(addresses_, shared_lanes_, bytes_);
}

void Request::count_loads() {
  if (global_lanes_ != 0) memories_.loads.count(addresses_, global_lanes_, bytes_);
  warp_.counters->local_load_bytes += local_bytes_;
  count_shared();
}

void Request::count_stores() {
  if (global_lanes_ != 0) memories_.stores.count(addresses_, global_lanes_, bytes_);
  warp_.counters->local_store_bytes += local_bytes_;
  count_shared();
}

}  // namespace cuda_sim
