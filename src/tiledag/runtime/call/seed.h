#pragma once

// The seeds that a caller leaves out.
//
// A CUDA graph replays a kernel with the parameters that it was captured with, so a seed that is
// one of them would give the same noise for ever. Under capture, a call therefore runs another
// graph, which adds a number from the GPU's memory to each such seed. Each replay changes it.

#include <cstdint>
#include <optional>

#include <tiledag/dag/ir/graph.h>
#include <tiledag/runtime/tensor/tensor.h>

namespace tiledag::detail {

/// A seed that no other call, thread or process is likely to have. It takes no lock.
uint64_t fresh_seed();

/// The Vars of a call whose values the caller left to chance.
struct DrawnSeeds {
  size_t first = 0;
  size_t count = 0;
};

/// The graph with one more input, a single i64, which it adds to those seeds. None if it reads none
/// of them.
std::optional<Graph> with_seed_shift(const Graph& graph, DrawnSeeds seeds);

/// An i64 of rank 0 for that input. On `stream`, which is being captured, this launches the kernel
/// that changes it.
Tensor new_seed_shift(Device device, void* stream);

}  // namespace tiledag::detail
