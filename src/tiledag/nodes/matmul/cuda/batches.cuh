#pragma once

// What every kernel of a batch of products shares.
//
// A factor's axes are its side (the result's rows or columns), the depth, the batch axes and the
// summed axes. The result's are rows, columns and the batch axes. The planner defines Sum,
// kBatchAxes and kSummedAxes.

#include <tiledag/codegen/cuda/arithmetic.cuh>

namespace matmul {

__device__ constexpr int least(int a, int b) { return a < b ? a : b; }

__device__ __forceinline__ void add_product(Sum& sum, Sum a, Sum b) { sum = times_plus(a, b, sum); }

// Moves slots to a place of kCount axes from kFirst, of which the last is the fastest.
template <int kFirst, int kCount, class... Slots>
__device__ __forceinline__ void move_to(Index place, const Divisor* extents, Slots&... slots) {
  if constexpr (kCount > 0) {
    const Index steps = kCount == 1 ? place : take_remainder(place, extents[kCount - 1]);
    (slots.template move<kFirst + kCount - 1>(steps), ...);
    move_to<kFirst, kCount - 1>(place, extents, slots...);
  }
}

// Where one piece of a long sum is kept. Its rows are padded to whole vectors.
struct Partials {
  Sum* data;
  Index pitch;

  __device__ __forceinline__ Partials at(Index row, Index column) const {
    return {data + (row * pitch + column), pitch};
  }
  template <int kAxis, int kLanes>
  __device__ __forceinline__ void store(const Sum (&sums)[kLanes]) const {
    ::store<least(16, sizeof sums)>(data, sums);
  }
};

template <class Numbers>
__device__ __forceinline__ Partials partials_of(void* workspace, const Numbers& numbers,
                                                Index piece, Index batch) {
  const Partials all = {static_cast<Sum*>(workspace), numbers.partial_pitch};
  return all.at((piece * numbers.batches.value + batch) * numbers.rows.value, 0);
}

__device__ __forceinline__ Index block_number() {
  return Index(blockIdx.y) * gridDim.x + blockIdx.x;
}

}  // namespace matmul
