#pragma once

#include <tiledag/base/float_environment.h>
#include <tiledag/runtime/process/fork.h>

namespace tiledag::detail {

/// Held while NVRTC compiles. Its static objects are destroyed as the process exits, which would
/// crash a compile on another thread. So exit waits for those in progress, and no other begins.
class NvrtcUse {
 public:
  /// Throws Error once the process has begun to exit.
  NvrtcUse();
  ~NvrtcUse();
  NvrtcUse(const NvrtcUse&) = delete;
  NvrtcUse& operator=(const NvrtcUse&) = delete;

 private:
  ForkDelay delay_;
  DefaultFloatEnvironment environment_;  ///< it folds constants with the host's instructions
};

}  // namespace tiledag::detail
