#pragma once

#include <string>

namespace tiledag {

/// The last, optional argument of graph_of, compile and fuse.
struct GraphOptions {
  /// What messages and generated code call the operator.
  std::string name = {};
  /// Lets math leave the documented error bounds, and differ between devices.
  bool fast_math = false;
};

}  // namespace tiledag
