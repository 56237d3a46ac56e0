#pragma once

// Hand-written loops that only move a workload's bytes, or only do its arithmetic.

#include <cstdint>
#include <span>

namespace tiledag::bench {

/// Memory that is aligned to 64 bytes, and padded to a multiple of them.
struct Stream {
  char* data;
  int64_t bytes;
};

struct RooflineOptions {
  int threads;
  bool streaming_stores;
};

/// The seconds of `calls` passes, each of which reads every input once and writes every output
/// once.
double time_roofline(std::span<const Stream> inputs, std::span<const Stream> outputs,
                     RooflineOptions options, int64_t calls);

/// The seconds of `calls` passes of so many f32 multiply-adds, all in registers.
double time_fma_peak(int64_t multiply_adds, int threads, int64_t calls);

}  // namespace tiledag::bench
