#pragma once

namespace tiledag::detail {

/// The most shared memory that a block can ask for, or less for a GPU that is not known.
constexpr int shared_bytes_of(int architecture) {
  if (architecture < 80) return 64 << 10;
  if (architecture == 80 || architecture == 87) return 163 << 10;
  return architecture >= 90 && architecture <= 110 ? 227 << 10 : 99 << 10;
}

/// What the planner knows of a GPU. The defaults describe an H100.
struct GpuTarget {
  int architecture = 90;  ///< the compute capability, times ten
  int multiprocessors = 132;
  /// Of one kernel. The limit is 4,096 if the driver or NVRTC is older than CUDA 12.1.
  int parameter_bytes = 32'764;
  int shared_bytes = shared_bytes_of(architecture);
};

}  // namespace tiledag::detail
