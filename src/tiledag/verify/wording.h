#pragma once

// Pieces of the reports' text.

#include <string>

#include <tiledag/dag/interpreter/interpreter.h>

namespace tiledag::detail::verify {

/// One element; or a few in full; or the commonest and the exceptions.
std::string elements_text(const Elements& elements);

/// Such as "y" or "y[2,0]".
std::string element_name(const std::string& tensor, const Dims& shape, size_t element);

/// Such as "exp(mul(x, 2))". What lies deeper is left out.
std::string expression_text(const FlatGraph& graph, NodeId id, int depth = 3);

}  // namespace tiledag::detail::verify
