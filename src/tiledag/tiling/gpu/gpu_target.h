#pragma once

namespace tiledag::detail {

/// What the planner knows of a GPU. The defaults describe an H100.
struct GpuTarget {
  int architecture = 90;  ///< the compute capability, times ten
  int multiprocessors = 132;
  /// Of one kernel. The limit is 4,096 if the driver or NVRTC is older than CUDA 12.1.
  int parameter_bytes = 32'764;
};

}  // namespace tiledag::detail
