#pragma once

// Each thread remembers its recent calls, so a warm call shares nothing and needs no lock.

#include <tiledag/runtime/call/compiled_call.h>
#include <tiledag/runtime/call/seed.h>

namespace tiledag::detail {

struct Call {
  const KernelState& kernel;
  const List<Tensor>* outputs;  ///< null where the call makes its own
  List<Tensor> inputs;
  List<Scalar> vars;
  const CallOptions& options;
};

/// Valid until the thread's next call, or for as long as its shared_from_this() is held.
const CompiledCall& compiled_call(const Call& call);

/// Finds the call's code and runs it. Gives the outputs that it made. `seeds` are among the call's
/// Vars; those that it leaves out are drawn too.
std::vector<Tensor> run_call(const Call& call, DrawnSeeds seeds = {});

}  // namespace tiledag::detail
