#pragma once

// A tile of the result by ordinary multiply-adds. The threads are a square of 16 by 16, and each
// has a square of kVector by kVector in each patch that they cover together.

#include <tiledag/nodes/matmul/cuda/blocks.cuh>

namespace matmul {

template <class LeftAccess, class RightAccess>
struct RegisterTile {
  static constexpr int kVector = 16 / sizeof(Sum), kSide = kTileRows, kPatch = 16 * kVector;
  static constexpr int kPatches = kSide / kPatch, kOwn = kPatches * kVector;
  static constexpr int kLineBytes = kSide * sizeof(Sum), kTileBytes = kLineBytes * kTileDepth;
  static_assert(kThreads == 256 && kTileColumns == kSide && kTileDepth == 4 * kVector);

  Sum sums[kOwn][kOwn] = {};

  // A warp is 4 by 8.
  __device__ static int first_row() {
    return (threadIdx.x / 8 % 4 + threadIdx.x / 64 * 4) * kVector;
  }
  __device__ static int first_column() {
    return (threadIdx.x % 8 + threadIdx.x / 32 % 2 * 8) * kVector;
  }

  // A tile has a line for each depth. Those that one vector of a transposed factor would bring to
  // the same banks are shifted apart.
  template <class Access>
  __device__ __forceinline__ static u32 in_line(u32 depth, u32 side) {
    return side * u32(sizeof(Sum)) ^ (Access::kAlongDepth ? depth / kVector * 32 : 0);
  }
  __device__ static Sum* element(u32 offset) {
    return reinterpret_cast<Sum*>(block_memory + offset);
  }

  template <class Access, class Feed>
  __device__ __forceinline__ static void fill(u32 tile, Feed& feed) {
    feed.deliver([&](int lines, const Sum(&lanes)[kVector]) {
      const u32 depth = feed.first_in_depth();
      const u32 first = tile + depth * kLineBytes + in_line<Access>(depth, feed.first_on_side());
      if constexpr (Access::kAlongDepth) {
        scatter(element(first) + lines, kSide, lanes);
      } else {
        store_shared(first + lines * kLineBytes, lanes);
      }
    });
  }

  template <class Access>
  __device__ __forceinline__ static void read(Sum (&values)[kPatches][kVector], u32 tile, int depth,
                                              int side) {
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
      load<16>(values[patch],
               element(tile + in_line<Access>(depth, side)) + depth * kSide + patch * kPatch);
    }
  }

  template <class Left, class Right>
  __device__ __forceinline__ void add(const Left& left, const Right& right, Extents extents) {
    RegisterFeed<Left, LeftAccess, kSide, kVector> left_feed(left, extents.rows, extents.depth);
    RegisterFeed<Right, RightAccess, kSide, kVector> right_feed(right, extents.columns,
                                                                extents.depth);
    // With two stages, a thread can fill one while others still read the other.
    u32 stage = 0;
#pragma unroll 1
    for (int depth_left = extents.depth; depth_left > 0; depth_left -= kTileDepth) {
      const u32 left_tile = stage, right_tile = stage + kTileBytes;
      stage ^= 2 * kTileBytes;
      fill<LeftAccess>(left_tile, left_feed);
      fill<RightAccess>(right_tile, right_feed);
      __syncthreads();
#pragma unroll
      for (int depth = 0; depth < kTileDepth; ++depth) {
        Sum rows[kPatches][kVector], columns[kPatches][kVector];
        read<LeftAccess>(rows, left_tile, depth, first_row());
        read<RightAccess>(columns, right_tile, depth, first_column());
#pragma unroll
        for (int at = 0; at < kOwn * kOwn; ++at) {
          const int i = at / kOwn, j = at % kOwn;
          add_product(sums[i][j], rows[i / kVector][i % kVector],
                      columns[j / kVector][j % kVector]);
        }
      }
    }
    if (kSummedAxes > 0) __syncthreads();
  }

  // Each turn stores the first row of sums and moves the others up, so that there are only kOwn
  // copies of the result's formula.
  template <class Access, class Result>
  __device__ __forceinline__ void store(const Result& result, Extents extents) {
#pragma unroll 1
    for (int turn = 0; turn < kOwn; ++turn) {
      const int row = first_row() + turn / kVector * kPatch + turn % kVector;
      if (row >= extents.rows) return;
#pragma unroll
      for (int patch = 0; patch < kPatches; ++patch) {
        Sum run[kVector];
#pragma unroll
        for (int i = 0; i < kVector; ++i) run[i] = sums[0][patch * kVector + i];
        const int column = first_column() + patch * kPatch;
        store_run<Access>(result.at(row, column), run, extents.columns - column);
      }
#pragma unroll
      for (int at = 0; at < (kOwn - 1) * kOwn; ++at) {
        sums[at / kOwn][at % kOwn] = sums[at / kOwn + 1][at % kOwn];
      }
    }
  }
};

}  // namespace matmul
