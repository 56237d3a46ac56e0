#pragma once

// Checks a call against its graph, and plans it. Nothing is compiled or run here.

#include <optional>
#include <vector>

#include <tiledag/runtime/backend.h>
#include <tiledag/runtime/kernel.h>
#include <tiledag/tiling/fusion/partition.h>

namespace tiledag::detail {

struct GivenOutput {
  TensorSpec spec;
  bool is_read_only = false;
  uint64_t aliases = 0;  ///< see TensorLayout
};

struct CallSpec {
  std::vector<TensorSpec> inputs;
  /// None where the call makes its own.
  std::optional<std::vector<GivenOutput>> outputs = {};
  /// The Scalars' dtypes; none where the call is only planned.
  std::optional<std::vector<DType>> vars = {};
  CallOptions options = {};

  CallShapes shapes() const {
    CallShapes shapes = {{}, options.axes, options.keepdim, {}, options.attributes};
    for (const TensorSpec& input : inputs) shapes.inputs.push_back(input.shape);
    if (outputs) shapes.output = outputs->front().spec.shape;
    return shapes;
  }
};

struct PlannedCall {
  Graph graph;
  std::vector<TensorSpec> outputs;
  Partition partition;
  std::vector<std::unique_ptr<PlannedRegion>> steps;  ///< one for each of the partition's
  std::string target = {};
  /// Where the graph has ValueRules: the call of rule_check_graph, which runs first. Its outputs
  /// are FaultWords.
  std::unique_ptr<PlannedCall> rule_check = {};
};

/// The device of the call's first tensor, or the CPU.
Device device_of(const CallSpec& call);

/// The back end that a target names; for an empty one, the device's.
const Backend& backend_for(const Target& target, Device device);

/// Throws Error for operands that the graph does not take.
Graph checked_graph(const KernelState& kernel, const CallSpec& call);

PlannedCall plan_call(const KernelState& kernel, const CallSpec& call, const Backend& backend);

}  // namespace tiledag::detail
