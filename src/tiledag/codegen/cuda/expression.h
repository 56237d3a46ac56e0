#pragma once

// One lowered node as a CUDA expression.

#include <string>
#include <string_view>
#include <vector>

#include <tiledag/dag/ir/flat_graph.h>
#include <tiledag/dag/lowering/lower.h>

namespace tiledag::detail::gpu {

NativeOps native_ops(int architecture);

/// The type that a value is computed in, and the one that it has in memory.
std::string_view value_type(DType dtype);
std::string_view stored_type(DType dtype);

/// A primary expression of exactly this value.
std::string literal(uint64_t bits, DType dtype);

/// `args` are primary expressions, and `from` is the dtype of the last.
std::string expression(const Node& node, DType from, const std::vector<std::string>& args);

}  // namespace tiledag::detail::gpu
