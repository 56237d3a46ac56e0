#pragma once

// Each thread remembers its recent calls, so a warm call shares nothing and needs no lock.

#include <tiledag/runtime/compiled_call.h>

namespace tiledag::detail {

struct Call {
  const KernelState& kernel;
  const List<Tensor>* outputs;  ///< null where the call makes its own
  List<Tensor> inputs;
  List<Scalar> vars;
  const CallOptions& options;
};

/// Valid until the thread's next call.
const CompiledCall& compiled_call(const Call& call);

}  // namespace tiledag::detail
