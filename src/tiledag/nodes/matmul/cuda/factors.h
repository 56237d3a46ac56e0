#pragma once

// A product's slots, as blocks.cuh wants them, and the way that each is read.

#include <optional>
#include <string>

#include <tiledag/nodes/matmul/product.h>
#include <tiledag/tiling/gpu/gpu_target.h>

namespace tiledag::detail::gemm {

struct CudaFactor {
  Slot slot;
  bool along_depth = true;  ///< whether its vectors are
  int copy_bytes = 0;       ///< of a cp.async; 0 where it goes through registers

  int64_t extent_of_vectors() const { return slot.shape[along_depth ? 1 : 0]; }
  /// About how many registers so many lanes of its tensors take, between load and use.
  int registers_for(int lanes) const;
  /// Such as "along k, by cp.async of 16 bytes".
  std::string describe(std::string_view side) const;
};

struct CudaProduct {
  /// What tensor cores multiply: f16, bf16, or f32 for TF32. Empty where they are not used.
  std::optional<DType> terms;
  CudaFactor left;
  CudaFactor right;
  Slot result;
};

/// The product or its transpose: one with few rows, or else with its result's columns adjacent.
Product oriented_for_cuda(const Product& product, int64_t few_rows);

/// Its slots give f32 or f64.
CudaProduct cuda_product_of(const Product& product);
/// Its slots give what tensor cores take, where these may be used.
CudaProduct cuda_product_of(const Product& product, const GpuTarget& target, bool fast_math);

}  // namespace tiledag::detail::gemm
