#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include <tiledag/runtime/traced_kernel.h>
#include <tiledag/tiling/schedule_kind.h>

namespace tiledag::detail {

/// What the copies of a Kernel share: where its graphs come from.
class KernelState {
 public:
  explicit KernelState(RankedTracer tracer, Overrides overrides = {});

  /// No other kernel ever has it, unlike an address.
  uint64_t id() const { return id_; }
  const Overrides& overrides() const { return overrides_; }
  Graph graph_for(std::span<const DType> inputs, std::span<const DType> vars,
                  std::span<const int> ranks = {}) const;

 private:
  using DTypes = std::pair<std::vector<DType>, std::vector<DType>>;
  struct Known {
    std::vector<int> ranks;
    Traced traced;
  };

  uint64_t id_;
  RankedTracer tracer_;
  Overrides overrides_;
  mutable std::recursive_mutex mutex_;
  mutable std::map<DTypes, std::vector<Known>> traced_;
};

/// The same operator, with its planner steered.
Kernel with_overrides(const Kernel& kernel, const Overrides& overrides);

}  // namespace tiledag::detail
