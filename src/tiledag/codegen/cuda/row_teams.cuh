#pragma once

// Teams of kTeam threads that reduce rows. With kAlong a team has one row, and a thread's vector
// lies along it. Otherwise each lane of a vector is in a row of its own. With kRagged the last
// vector is not full.

#include <tiledag/codegen/cuda/loops.cuh>

constexpr int kPlaceAxis = kRowAxis + 1;
constexpr int kVectorAxis = kAlong ? kPlaceAxis : kRowAxis;
constexpr int kTeamRows = kAlong ? 1 : kVector;
// The places that a thread, and its team, cover in one turn.
constexpr int kReach = kAlong ? kVector : 1;
constexpr int kSpan = kTeam * kReach;
constexpr int kTeamsInBlock = kThreads / kTeam;

__device__ constexpr int row_of_lane(int lane) { return kAlong ? 0 : lane; }
__device__ constexpr int place_of_lane(int lane) { return kAlong ? lane : 0; }

using RowTeams = Teams<kAbreast, kTeam>;
__device__ __forceinline__ u32 team_member() { return RowTeams::member(threadIdx.x); }
__device__ __forceinline__ Index team_number(Index block) {
  return block * kTeamsInBlock + RowTeams::team(threadIdx.x);
}
template <class T, class Combine>
__device__ __forceinline__ T over_team(T value, Combine combine) {
  return RowTeams::combine<kThreads>(value, combine);
}

// How many lanes are inside, of the vector at a place of a team that has `rows` rows inside.
__device__ __forceinline__ int lanes_inside(int rows, Index place, Index length) {
  if (rows == 0 || place >= length) return 0;
  if (!kRagged) return kVector;
  return kAlong ? part_inside(length, place, kVector) : rows;
}

// The lanes that are not inside mean nothing.
template <class Slot, class T>
__device__ __forceinline__ void read_vector(const Slot& slot, T (&lanes)[kVector], int inside) {
  slot.template load<kVectorAxis>(lanes, inside == kVector);
  if (!kRagged || inside == kVector) return;
#pragma unroll
  for (int i = 0; i < kVector - 1; ++i)
    lanes[i] = slot.template moved<kVectorAxis>(i).get(i < inside);
}
