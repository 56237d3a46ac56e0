#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include <tiledag/dag/ir/ranks.h>
#include <tiledag/runtime/backend.h>
#include <tiledag/runtime/kernel.h>
#include <tiledag/runtime/process/fork.h>

namespace tiledag::detail {

/// Makes the graph for a call's dtypes. `vars` has each Scalar's dtype; it is empty for plan,
/// prepare and inspect, which are given no values. It throws Error for what it does not take.
using Tracer = std::function<Graph(std::span<const DType> inputs, std::span<const DType> vars)>;

/// A kernel that calls `tracer` once for each set of dtypes.
Kernel traced_kernel(Tracer tracer);

struct Traced {
  Graph graph;
  /// How much of the inputs' ranks the graph depends on.
  RankUse rank_use = RankUse::exact;
};
/// As a Tracer, which is also given each input's rank, or none where they are not known.
using RankedTracer = std::function<Traced(std::span<const DType> inputs,
                                          std::span<const DType> vars, std::span<const int> ranks)>;

/// A kernel that calls `tracer` again for other ranks only if its graph depends on them.
Kernel ranked_kernel(RankedTracer tracer);

/// What the copies of a Kernel share: where its graphs come from.
class KernelState {
 public:
  explicit KernelState(RankedTracer tracer, std::shared_ptr<const Backend> backend = {});

  /// No other kernel ever has it, unlike an address.
  uint64_t id() const { return id_; }
  /// The one that a target names. For an empty target, the kernel's own, or else the device's.
  const Backend& backend(const Target& target, Device device) const;
  Graph graph_for(std::span<const DType> inputs, std::span<const DType> vars,
                  std::span<const int> ranks = {}) const;

 private:
  using DTypes = std::pair<std::vector<DType>, std::vector<DType>>;
  struct Known {
    std::vector<int> ranks;
    Traced traced;
  };

  /// These two need mutex_.
  const Graph* find_traced(const DTypes& dtypes, std::span<const int> ranks) const;
  std::shared_ptr<std::recursive_mutex> tracing_mutex() const;

  uint64_t id_;
  RankedTracer tracer_;
  std::shared_ptr<const Backend> backend_;
  mutable ForkSafeMutex mutex_;
  mutable std::map<DTypes, std::vector<Known>> traced_;
  mutable std::shared_ptr<std::recursive_mutex> tracing_;
  mutable uint32_t fork_depth_of_tracing_ = 0;
};

/// The same operator, whose calls that back end plans and runs. Their tensors must be on its
/// device.
Kernel on_backend(const Kernel& kernel, std::shared_ptr<const Backend> backend);

}  // namespace tiledag::detail
