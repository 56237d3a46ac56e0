#pragma once

// What every kernel of a batch of products shares.
//
// A factor's axes are its side (the result's rows or columns), the depth, the batch axes and the
// summed axes. The result's are rows, columns and the batch axes. The planner defines Sum,
// kBatchAxes and kSummedAxes.

#include <tiledag/codegen/cuda/loops.cuh>

namespace matmul {

__device__ __forceinline__ void add_product(Sum& sum, Sum a, Sum b) { sum = times_plus(a, b, sum); }

// Where one piece of a long sum is kept. Its rows are padded to whole vectors.
struct Partials {
  Sum* data;
  Index pitch;

  __device__ __forceinline__ Partials at(Index row, Index column) const {
    return {data + (row * pitch + column), pitch};
  }
  template <int kAxis, int kLanes>
  __device__ __forceinline__ void store(const Sum (&sums)[kLanes]) const {
    ::store<least<int>(16, sizeof sums)>(data, sums);
  }
};

template <class Params>
__device__ __forceinline__ Partials partials_of(void* workspace, const Params& params, Index piece,
                                                Index batch) {
  const Partials all = {static_cast<Sum*>(workspace), params.partial_pitch};
  return all.at((piece * params.batches.value + batch) * params.rows.value, 0);
}

}  // namespace matmul
