#pragma once

// The node gumbel_softmax. Its results are y, which is one-hot if `hard`, and the soft y.

#include <optional>

#include <tiledag/runtime/node_plan.h>

namespace tiledag::detail {

const NodeDefinition& gumbel_softmax_node();
CpuNodePlanner plan_gumbel_softmax_on_cpu;
CudaNodePlanner plan_gumbel_softmax_on_cuda;

/// What the gradient of a DAG type's node sums with, as only its call knows the axis.
const NodeDefinition& sum_along_node();

namespace gumbel {

enum OperandNumber : uint8_t { kX, kTau, kSeed, kOffset, kNoise };
enum AttributeNumber : uint8_t { kAxis, kHard };
enum ResultNumber : uint8_t { kY, kSoft };

/// Counted from the first, in an x of at least rank 1. Rank 0 is one row of one element.
size_t axis_of(const NodeSite& site);
inline bool is_hard(const NodeSite& site) { return site.attributes[kHard][0] != 0; }

/// y * (dout - sum(dout * y)) / tau, of f32 or f64. With no axis, the call gives it.
Value softmax_gradient(const Value& dout, const Value& y, const Value& tau,
                       const std::optional<Dims>& axis);
Value broadcast_with(const Value& value, const Value& like);

}  // namespace gumbel
}  // namespace tiledag::detail
