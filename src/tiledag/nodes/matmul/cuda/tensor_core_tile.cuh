#pragma once

// A tile of the result on tensor cores. Each warp has kWarpRows by kWarpColumns of it.

#include <tiledag/nodes/matmul/cuda/tensor_core_feeds.cuh>

namespace matmul {

// A thread stores kStoreLanes neighbours at once. With kOverlapsRows it does so for several rows
// with no branch between them, so that the loads of the result's formula wait together.
template <class LeftAccess, class RightAccess, Terms kTerms, int kWarpRows, int kWarpColumns,
          int kStages, int kStoreLanes, bool kOverlapsRows>
struct TensorCoreTile {
  static constexpr int kSteps = kTileDepth / (kTerms == Terms::tf32 ? 8 : 16);
  static constexpr int kWarpsDown = kTileRows / kWarpRows;
  static_assert(kSteps % 2 == 0 && kThreads == 32 * kWarpsDown * (kTileColumns / kWarpColumns));

  f32 sums[kWarpRows / 16][kWarpColumns / 8][4] = {};

  __device__ static int warp_row() { return threadIdx.x / 32 % kWarpsDown * kWarpRows; }
  __device__ static int warp_column() { return threadIdx.x / 32 / kWarpsDown * kWarpColumns; }

  // Three things overlap: the products of one step, the reading of the next step's fragments, and
  // the filling of the stage that was read last. There is one barrier for each tile of depth.
  template <class Left, class Right>
  __device__ __forceinline__ void add(const Left& left, const Right& right, Extents extents) {
    StageFeed<Left, LeftAccess, kTileRows> left_feed(left, extents.rows, extents.depth);
    StageFeed<Right, RightAccess, kTileColumns> right_feed(right, extents.columns, extents.depth);
    using LeftTile = typename decltype(left_feed)::Tile;
    using RightTile = typename decltype(right_feed)::Tile;
    constexpr u32 kRight = LeftTile::kBytes, kStageBytes = kRight + RightTile::kBytes;

#pragma unroll
    for (u32 stage = 0; stage < (kStages - 1) * kStageBytes; stage += kStageBytes) {
      left_feed.template take_turn<1>(stage, 0);
      right_feed.template take_turn<1>(stage + kRight, 0);
      end_group_of_copies();
      left_feed.finish(stage);
      right_feed.finish(stage + kRight);
    }
    wait_for_copies<kStages - 2>();
    __syncthreads();

    Fragments<LeftTile, LeftAccess, kTerms, kWarpRows, true> rows[2];
    Fragments<RightTile, RightAccess, kTerms, kWarpColumns, false> columns[2];
    const u32 row_origin = rows->origin(warp_row()), column_origin = columns->origin(warp_column());
    u32 reading = 0, filling = (kStages - 1) * kStageBytes;
    rows[0].read(reading, row_origin, 0);
    columns[0].read(reading + kRight, column_origin, 0);
#pragma unroll 1
    for (int depth_left = extents.depth; depth_left > 0; depth_left -= kTileDepth) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        if (step == kSteps - 1) {
          end_group_of_copies();
          left_feed.finish(filling);
          right_feed.finish(filling + kRight);
          wait_for_copies<kStages - 2>();
          __syncthreads();
          filling = reading;
          reading = reading == (kStages - 1) * kStageBytes ? 0 : reading + kStageBytes;
        }
        rows[1 - step % 2].read(reading, row_origin, (step + 1) % kSteps);
        columns[1 - step % 2].read(reading + kRight, column_origin, (step + 1) % kSteps);
        left_feed.template take_turn<kSteps - 1>(filling, step);
        right_feed.template take_turn<kSteps - 1>(filling + kRight, step);
        add_step(rows[step % 2], columns[step % 2]);
      }
    }
    wait_for_copies<0>();
    __syncthreads();
  }

  // To and fro, so that each product shares an operand with the one before it.
  template <class Rows, class Columns>
  __device__ __forceinline__ void add_step(Rows& rows, Columns& columns) {
    rows.round();
    columns.round();
#pragma unroll
    for (int j = 0; j < kWarpColumns / 8; ++j) {
      const u32* right = columns.blocks[j / 2] + j % 2 * 2;
#pragma unroll
      for (int turn = 0; turn < kWarpRows / 16; ++turn) {
        const int i = j % 2 == 0 ? turn : kWarpRows / 16 - 1 - turn;
        add_block_product<kTerms>(sums[i][j], rows.blocks[i], right[0], right[1]);
      }
    }
  }

  // A place in the 16 rows of shared memory through which a warp trades its sums for whole runs.
  // Neither the pairs that go in nor the runs that come out meet in a bank.
  __device__ __forceinline__ static f32* traded(u32 row, u32 column) {
    const u32 word = row * kWarpColumns + column;
    return reinterpret_cast<f32*>(block_memory) + threadIdx.x / 32 * 16 * kWarpColumns +
           (word ^ row % 4 * 8 ^ word / 32 % 2 * 4);
  }

  // The loops are not unrolled, so that there are few copies of the result's formula.
  template <class Access, class Result>
  __device__ __forceinline__ void store(const Result& result, Extents extents) const {
    constexpr int kAbreast = kWarpColumns / kStoreLanes;
    const int thread = threadIdx.x % 32, column = thread % kAbreast * kStoreLanes;
    const int rows_inside = extents.rows - warp_row();
    const int columns_inside = extents.columns - warp_column() - column;
    const Result corner = result.at(warp_row(), warp_column() + column);
#pragma unroll 1
    for (int first = 0; first < least(rows_inside, kWarpRows); first += 16) {
#pragma unroll
      for (int i = 0; i < kWarpRows / 16; ++i) {
        if (16 * i != first) continue;
#pragma unroll
        for (int pair = 0; pair < kWarpColumns / 4; ++pair) {
          const f32* values = sums[i][pair / 2] + pair % 2 * 2;
          *reinterpret_cast<float2*>(traded(
              pair % 2 * 8 + thread / 4, pair / 2 * 8 + thread % 4 * 2)) = {values[0], values[1]};
        }
      }
      __syncwarp();
      const auto store_row = [&](int row, int inside) {
        f32 run[kStoreLanes];
#pragma unroll
        for (int at = 0; at < kStoreLanes; at += 4) {
          const float4 values = *reinterpret_cast<const float4*>(traded(row, column + at));
          run[at] = values.x, run[at + 1] = values.y, run[at + 2] = values.z;
          run[at + 3] = values.w;
        }
        store_run<Access>(corner.at(first + row, 0), run, inside);
      };
      if (kOverlapsRows && first + 16 <= rows_inside && columns_inside >= kStoreLanes) {
#pragma unroll
        for (int row = 0; row < 16; row += 32 / kAbreast)
          store_row(row + thread / kAbreast, kStoreLanes);
      } else {
#pragma unroll 1
        for (int row = thread / kAbreast; row < 16; row += 32 / kAbreast) {
          store_row(row, first + row < rows_inside ? columns_inside : 0);
        }
      }
      __syncwarp();
    }
  }
};

}  // namespace matmul
