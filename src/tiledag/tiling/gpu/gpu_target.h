#pragma once

#include <tiledag/tiling/target.h>

namespace tiledag::detail {

/// The most shared memory that a block can ask for, or less for a GPU that is not known.
constexpr int shared_bytes_of(int architecture) {
  if (architecture < 80) return 64 << 10;
  if (architecture == 80 || architecture == 87) return 163 << 10;
  return architecture >= 90 && architecture <= 110 ? 227 << 10 : 99 << 10;
}

/// What the planner knows of a GPU. The defaults describe an H100.
struct GpuTarget : MachineTarget {
  int architecture = 90;  ///< the compute capability, times ten
  int multiprocessors = 132;
  /// Of one kernel. The limit is 4,096 if the driver or NVRTC is older than CUDA 12.1.
  int parameter_bytes = 32'764;
  int shared_bytes = shared_bytes_of(architecture);
  /// The threads of an ordinary block, and the most that share one group of a reduction.
  int block_threads = 256;
  int team_threads = 512;
  /// Indices are wider where a call needs it. An export cannot know, and asks for 64.
  int least_index_bits = 32;
  /// Where not 0, these take the planner's choice for a matrix product: the columns of a tile, and
  /// about how many pieces the sum is cut into.
  int product_columns = 0;
  int product_pieces = 0;
};

}  // namespace tiledag::detail
