#pragma once

// Ties generated code to the nodes that the user wrote. Every node carries its origin through the
// passes; code is marked with them only while a report is being made.

#include <utility>
#include <vector>

#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail {

/// The origin of the stores to one of a call's outputs. No node has such a number.
constexpr NodeId output_origin(size_t output) { return static_cast<NodeId>(kMaxNodes + output); }

/// A debug location's line is an origin plus this, as 0 is no line and -1 no origin.
inline constexpr int kFirstOriginLine = 2;
/// What a line of CUDA ends with, before its origin.
inline constexpr std::string_view kOriginComment = "  // origin ";

/// While one lives, the code that its thread generates has line information.
class OriginRecorder {
 public:
  OriginRecorder();
  ~OriginRecorder();
  OriginRecorder(const OriginRecorder&) = delete;
  OriginRecorder& operator=(const OriginRecorder&) = delete;

  /// Null in an ordinary compile.
  static OriginRecorder* current();

  NodeId origin = -1;  ///< of the code that is being written
  std::vector<FlatGraph> lowered;

 private:
  OriginRecorder* outer_;
};

/// Code that is written while one lives comes from that node.
class AtOrigin {
 public:
  explicit AtOrigin(NodeId origin) : recorder_(OriginRecorder::current()) {
    if (recorder_ != nullptr) outer_ = std::exchange(recorder_->origin, origin);
  }
  ~AtOrigin() {
    if (recorder_ != nullptr) recorder_->origin = outer_;
  }
  AtOrigin(const AtOrigin&) = delete;
  AtOrigin& operator=(const AtOrigin&) = delete;

 private:
  OriginRecorder* recorder_;
  NodeId outer_ = -1;
};

/// The loads or stores of a graph's operand: its inputs come first, then its outputs.
AtOrigin at_operand(const FlatGraph& graph, size_t operand);

}  // namespace tiledag::detail
