#pragma once

// Small nodes of f32 that use the whole contract, with plain kernels for the CPU and for CUDA.

#include <array>
#include <span>

#include <tiledag/dag/ir/node.h>
#include <tiledag/runtime/kernel.h>

namespace tiledag::test {

/// Without kernels, a node runs by its formula if it has one, and else by its reference.
enum class Kernels : uint8_t { own, none };

/// Of x [R,C]: the running sums of each row, and the last of them as [R,1].
std::array<Value, 2> scan(const Value& x, Kernels kernels = Kernels::own);

/// table [N,C] with rows[i] added to its row index[i], in place, and the i64 count of the indices
/// that are inside it. The others are skipped.
std::array<Value, 2> scatter(const Value& table, const Value& index, const Value& rows,
                             Kernels kernels = Kernels::own);

/// ((a * 2 + b) * 2 + c) ..., of any number of tensors [R,C]. It has a formula.
Value horner(std::span<const Value> parts, Kernels kernels = Kernels::own);

/// A node that is only a formula: x * x over its sum along `axis`, and that sum. With no axis, the
/// call gives it.
std::vector<Value> shares(const Value& x, const std::optional<Dims>& axis);

/// The text of a graph file, which may name these nodes.
Graph read_example(std::string_view text);
inline Graph through_a_file(const Graph& graph) { return read_example(graph.text()); }

}  // namespace tiledag::test
