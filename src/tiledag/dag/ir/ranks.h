#pragma once

// The ranks of a graph's values, while it is built. A graph has no ranks of its own, so whoever
// keeps one must know whether its formula asked for any.

#include <cstdint>
#include <optional>
#include <vector>

#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail {

/// What a graph's formula has seen of its inputs' ranks.
enum class RankUse : uint8_t { none, zero_or_not, exact };

class Ranks {
 public:
  /// For an input, or a node whose rank the table of primitives does not give.
  void declare(NodeId id, int rank);

  /// Nothing where it is not known.
  std::optional<int> of(const FlatGraph& graph, NodeId id);
  /// False where it is not known.
  bool is_zero(const FlatGraph& graph, NodeId id);

  RankUse use() const { return use_; }

 private:
  static constexpr int kUnknown = -1;
  int infer(const FlatGraph& graph, NodeId id);

  std::vector<int> declared_;
  std::vector<int> inferred_;
  bool drops_some_axes_ = false;
  RankUse use_ = RankUse::none;
};

}  // namespace tiledag::detail
