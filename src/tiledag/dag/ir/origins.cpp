#include <tiledag/dag/ir/origins.h>

namespace tiledag::detail {
namespace {

thread_local OriginRecorder* current_recorder = nullptr;

NodeId origin_of_operand(const FlatGraph& graph, size_t operand) {
  if (operand >= graph.inputs.size()) return graph.outputs[operand - graph.inputs.size()].origin;
  for (const Node& node : graph.nodes) {
    if (node.op == Op::input && node.immediate == operand) return node.origin;
  }
  return -1;
}

}  // namespace

OriginRecorder::OriginRecorder() : outer_(std::exchange(current_recorder, this)) {}

OriginRecorder::~OriginRecorder() { current_recorder = outer_; }

OriginRecorder* OriginRecorder::current() { return current_recorder; }

AtOrigin at_operand(const FlatGraph& graph, size_t operand) {
  return AtOrigin(current_recorder != nullptr ? origin_of_operand(graph, operand) : -1);
}

}  // namespace tiledag::detail
