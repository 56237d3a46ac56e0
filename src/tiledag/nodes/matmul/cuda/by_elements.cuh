#pragma once

// The kernels that have a thread for each element of the result.

#include <tiledag/nodes/matmul/cuda/batches.cuh>

namespace matmul {

// Stores sum_of(batch, row, column).
template <class Result, class Params, class SumOf>
__device__ __forceinline__ void store_own_element(Result result, const Params& params,
                                                  SumOf sum_of) {
  Index batch = block_number() * blockDim.x + threadIdx.x;
  if (batch >= params.elements) return;
  const Index column = take_remainder(batch, params.columns);
  const Index row = take_remainder(batch, params.rows);
  move_to<2, kBatchAxes>(batch, params.batch_extents, result);
  result.at(row, column).put(sum_of(batch, row, column));
}

// In their order, so that every run gives the same bits.
template <class Result, class Params>
__device__ __forceinline__ void add_pieces(Result result, const Params& params, void* workspace) {
  store_own_element(result, params, [&](Index batch, Index row, Index column) {
    Sum total = 0;
#pragma unroll 8
    for (Index piece = 0; piece < params.pieces; ++piece) {
      total = plus(total, *partials_of(workspace, params, piece, batch).at(row, column).data);
    }
    return total;
  });
}

// For products that would leave nearly all of any tile empty.
template <class Left, class Right, class Result, class Params>
__device__ __forceinline__ void multiply_short(Left left, Right right, Result result,
                                               const Params& params) {
  store_own_element(result, params, [&](Index batch, Index row, Index column) {
    move_to<2, kBatchAxes>(batch, params.batch_extents, left, right);
    Sum total = 0;
#pragma unroll 4
    for (Index k = 0; k < params.depth; ++k) {
      add_product(total, left.at(row, k).get(), right.at(column, k).get());
    }
    return total;
  });
}

}  // namespace matmul
