#pragma once

// The node gumbel_softmax. Its results are y, which is one-hot if `hard`, and the soft y.

#include <optional>

#include <tiledag/dag/ir/node.h>

namespace tiledag::detail {

const NodeDefinition& gumbel_softmax_node();

/// What the gradient of a DAG type's node sums with, as only its call knows the axis.
const NodeDefinition& sum_along_node();

namespace gumbel {

/// y * (dout - sum(dout * y)) / tau, of f32 or f64. With no axis, the call gives it.
Value softmax_gradient(const Value& dout, const Value& y, const Value& tau,
                       const std::optional<Dims>& axis);
Value broadcast_with(const Value& value, const Value& like);

}  // namespace gumbel
}  // namespace tiledag::detail
