#pragma once

// A tile of so few rows that the time goes to reading the right factor, once, straight into
// registers. A thread takes squares of kLanes by kLanes of it; a team of threads shares kLanes
// columns, and divides their depth.

#include <tiledag/nodes/matmul/cuda/blocks.cuh>

namespace matmul {

template <class LeftAccess, class RightAccess, int kLanes>
struct FewRowsTile {
  static constexpr bool kAlongDepth = RightAccess::kAlongDepth;
  static constexpr int kTeams = kTileColumns / kLanes, kTeam = kThreads / kTeams;
  static constexpr int kTeamsInWarp = kAlongDepth ? 1 : kTeams, kTeamInWarp = 32 / kTeamsInWarp;
  static_assert(LeftAccess::kAlongDepth && kTileDepth == kTeam * kLanes && kTeam >= kTeamInWarp);
  static_assert(kTileRows * kTileColumns <= kThreads);

  Sum sums[kTileRows][kLanes] = {};

  // Neighbouring threads read neighbouring vectors.
  __device__ static int team() { return kAlongDepth ? threadIdx.x / kTeam : threadIdx.x % kTeams; }
  __device__ static int member() {
    return kAlongDepth ? threadIdx.x % kTeam : threadIdx.x / kTeams;
  }

  template <class Left, class Right>
  __device__ __forceinline__ void add(const Left& left, const Right& right, Extents extents) {
    const int columns_left = extents.columns - team() * kLanes;
    if (columns_left <= 0) return;
#pragma unroll 1
    for (int depth = member() * kLanes; depth < extents.depth; depth += kTileDepth) {
      const int depth_left = extents.depth - depth;
      const auto inside_row = [&](int row) { return row < extents.rows ? depth_left : 0; };
      const auto inside_line = [&](int line) {
        if (kAlongDepth) return line < columns_left ? depth_left : 0;
        return line < depth_left ? columns_left : 0;
      };
      Run<Right, RightAccess, kLanes> lines[kLanes];
      Run<Left, LeftAccess, kLanes> rows[kTileRows];
      const Right corner = right.at(team() * kLanes, depth);
#pragma unroll
      for (int line = 0; line < kLanes; ++line) {
        lines[line].fetch(corner.template moved<1 - RightAccess::kAxis>(line), inside_line(line));
      }
#pragma unroll
      for (int row = 0; row < kTileRows; ++row)
        rows[row].fetch(left.at(row, depth), inside_row(row));

      Sum factors[kTileRows][kLanes];
#pragma unroll
      for (int row = 0; row < kTileRows; ++row)
        rows[row].compute(left, inside_row(row), factors[row]);
#pragma unroll
      for (int line = 0; line < kLanes; ++line) {
        Sum values[kLanes];
        lines[line].compute(right, inside_line(line), values);
#pragma unroll
        for (int at = 0; at < kTileRows * kLanes; ++at) {
          const int row = at / kLanes, lane = at % kLanes;
          add_product(sums[row][kAlongDepth ? line : lane], factors[row][kAlongDepth ? lane : line],
                      values[lane]);
        }
      }
    }
  }

  template <class Access, class Result>
  __device__ __forceinline__ void store(const Result& result, Extents extents) const {
    constexpr int kWarps = kTeam / kTeamInWarp;  // that a team is spread over
    __shared__ Sum of_warps[kWarps][kTileRows * kTileColumns];
#pragma unroll
    for (int at = 0; at < kTileRows * kLanes; ++at) {
      const Sum sum =
          combine_in_warp<kTeamsInWarp, kTeamInWarp>(sums[at / kLanes][at % kLanes], Plus());
      if (member() % kTeamInWarp == 0) of_warps[member() / kTeamInWarp][at * kTeams + team()] = sum;
    }
    __syncthreads();
    const int row = threadIdx.x / kTileColumns;
    const int column = threadIdx.x % kTeams * kLanes + threadIdx.x / kTeams % kLanes;
    if (row >= extents.rows) return;
    Sum total[1] = {};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp)
      total[0] = plus(total[0], of_warps[warp][threadIdx.x]);
    store_run<Access>(result.at(row, column), total, extents.columns - column);
  }
};

}  // namespace matmul
