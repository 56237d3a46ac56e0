#pragma once

#include <span>

#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail {

/// Whether evaluate gives the bits that every back end must give. It does for the elementwise
/// primitives, but for math and the remainder of floats.
bool has_exact_evaluation(const Node& node);

/// The meaning of an elementwise primitive, on the bits of one element. `operand_dtype` is the
/// last operand's. Of math it knows only what expand_math leaves, which it takes from libm.
uint64_t evaluate(const Node& node, DType operand_dtype, std::span<const uint64_t> operands);

/// The result of a reduction of no elements.
uint64_t reduction_identity(Op reduction, DType dtype);

}  // namespace tiledag::detail
