// What an instruction's handler can see.
#pragma once

#include <array>
#include <vector>

#include "ptx/program.h"

struct TiledagSimCounters;

namespace cuda_sim {

struct Memories;

// What an undefined value holds, so that it does not pass for zero.
constexpr u64 kJunk = 0xCDCD'CDCD'CDCD'CDCD;

struct alignas(64) Lanes : std::array<u64, kWarpSize> {};

struct Warp {
  std::vector<Lanes> slots;
  std::vector<uint8_t> frames;  // each lane's local memory
  Memories* memories = nullptr;
  TiledagSimCounters* counters = nullptr;
  int index = 0;        // within the block
  int blamed_lane = 0;  // a handler sets this before anything that may fault

  Lanes& operator[](Slot slot) { return slots[slot]; }
};

}  // namespace cuda_sim
