// Device memory, with a state for every byte.
#pragma once

#include <cstdlib>
#include <map>
#include <memory>

#include "ptx/program.h"

namespace cuda_sim {

struct Pool;

// Methods take device addresses within the allocation, and throw a Fault on a byte in a bad state.
struct Allocation {
  enum Owner { kUser, kFreeing, kModuleGlobal, kModuleConstant, kHost };
  enum State : uint8_t { kWritten = 1, kPoisoned = 2 };
  struct Free {
    void operator()(uint8_t* bytes) const { std::free(bytes); }
  };

  u64 start = 0, size = 0;
  int device = 0;
  Owner owner = kUser;
  Pool* pool = nullptr;  // if it is stream-ordered
  std::unique_ptr<uint8_t, Free> data, states;

  bool holds(u64 address, u64 bytes) const {
    return address - start < size && bytes <= size - (address - start);
  }
  uint8_t* data_at(u64 address) const { return data.get() + (address - start); }
  uint8_t* states_at(u64 address) const { return states.get() + (address - start); }

  bool is_readable(u64 address, u64 bytes) const;
  bool is_unpoisoned(u64 address, u64 bytes) const;
  void check_readable(u64 address, u64 bytes) const;
  void check_unpoisoned(u64 address, u64 bytes) const;
  void mark_written(u64 address, u64 bytes);
  void change_states(u64 address, u64 bytes, uint8_t set, uint8_t clear);
  void read(u64 address, void* to, u64 bytes) const;
  void write(u64 address, const void* from, u64 bytes);
};

// Addresses are never valid on the host, and never reused, so a stale pointer always faults.
class GlobalMemory {
 public:
  Allocation& allocate(int device, u64 bytes);
  void release(u64 start);
  Allocation* find(u64 address);
  // The allocation that holds a whole range, or a Fault that says how the range misses.
  Allocation& holding(u64 address, u64 bytes);
  // An unwritten byte may be copied, and leaves an unwritten byte.
  void copy(u64 to, u64 from, u64 bytes);

  const std::map<u64, Allocation>& allocations() const { return allocations_; }
  u64 bytes_in_use(int device) { return bytes_in_use_[device]; }

 private:
  std::map<u64, Allocation> allocations_;
  std::map<int, u64> bytes_in_use_;
  u64 next_ = u64{0xD0} << 48;
};

}  // namespace cuda_sim
