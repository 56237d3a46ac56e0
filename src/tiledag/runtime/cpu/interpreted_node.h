#pragma once

#include <memory>

#include <tiledag/dag/interpreter/interpreter.h>
#include <tiledag/runtime/backend.h>

namespace tiledag::detail {

/// The elements of an operand that is not packed, at each place of a loop nest.
Elements read_operand(const Operand& operand, const Dims& extents, const void* address);

/// A step that interprets the slots, and runs the node's reference between them.
std::unique_ptr<PlannedStep> interpreted_node(NodeStep step, std::string reason);

}  // namespace tiledag::detail
