#pragma once

#include <tiledag/dag/types/dag.h>
#include <tiledag/runtime/kernel.h>

namespace tiledag {

/// The kernel of a DAG type, which is what graph_of takes. Code is generated on first use.
template <class Dag>
Kernel compile(const GraphOptions& options = {}) {
  return Kernel(graph_of<Dag>(options));
}

}  // namespace tiledag
