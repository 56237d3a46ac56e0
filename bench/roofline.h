#pragma once

// A hand-written loop that only moves a workload's bytes.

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

/// The seconds of `calls` passes, each of which reads every input once and writes the output once.
/// Where the output is as long as the longest inputs (three at most), it becomes their XOR.
double time_roofline(std::span<const Stream> inputs, Stream output, RooflineOptions options,
                     int64_t calls);

}  // namespace tiledag::bench
