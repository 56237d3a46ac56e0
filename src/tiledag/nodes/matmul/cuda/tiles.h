#pragma once

// The choice of a block's tile, and of the pieces that a long sum is cut into.

#include <tiledag/nodes/matmul/cuda/factors.h>
#include <tiledag/tiling/target.h>

namespace tiledag::detail::gemm {

/// The rows of the thinnest tile on tensor cores.
inline constexpr int kThinTileRows = 16;

struct CudaTile {
  enum Kind : uint8_t { tensor_cores, registers, few_rows };
  Kind kind = registers;
  int rows = 0;
  int columns = 0;
  int depth = 0;
  int threads = 256;
  int lanes = 0;      ///< of a factor, that a thread loads together
  int warp_rows = 0;  ///< on tensor cores
  int warp_columns = 0;
  int stages = 0;
  int shared_bytes = 0;  ///< dynamic
  /// The blocks that must fit a multiprocessor, and those that it takes to keep one busy.
  int resident_blocks = 1;
  int busy_blocks = 1;
  /// A guess at a busy multiprocessor's multiply-adds in a clock, by which tiles are compared.
  int rate = 1;
};

struct CudaTiling {
  CudaTile tile;
  int64_t tiles = 0;  ///< of all the batch
  /// Each is at least 1. A piece is a range of k and a range of the summed axes.
  int64_t depth_in_piece = 1;
  int64_t depth_pieces = 1;
  int64_t summed_in_piece = 1;
  int64_t pieces = 1;
};

/// k is not 0.
CudaTiling choose_cuda_tiling(const Product& product, const CudaProduct& slots,
                              const GpuTarget& target);

}  // namespace tiledag::detail::gemm
