#pragma once

// accuracy in terms of Element, Place, kHasScores and kChecks. One kernel judges the rows, and
// leaves a tally for each block in the workspace. A second, of one block, adds those up.

#include <tiledag/codegen/cuda/row_teams.cuh>

constexpr u32 kNoRow = ~0u;

struct Tally {
  u32 correct;
  u32 bad_row;  // the first whose label is out of range
};

// The workspace has two words for a fault, and then a tally for each block.
__device__ __forceinline__ Tally* tallies_in(void* workspace) {
  return reinterpret_cast<Tally*>(static_cast<i64*>(workspace) + 2);
}

__device__ __forceinline__ Tally over_block(Tally tally) {
  __shared__ u32 scratch[kThreads / 32];
  return {combine_in_block<1, kThreads>(tally.correct, Plus(), scratch),
          combine_in_block<1, kThreads>(tally.bad_row, Lesser(), scratch)};
}

template <class Rows, class Labels>
__device__ __forceinline__ void judge_rows(Rows all_rows, Labels labels, const Params& params,
                                           void* workspace) {
  constexpr int kLoadsAtOnce = 4;
  Tally tally = {0, kNoRow};
  for (Index block = blockIdx.x; block < params.blocks; block += gridDim.x) {
    const Index first_row = team_number(block) * kTeamRows;
    const int rows = first_row < params.neighbours
                         ? int(least<Index>(params.neighbours - first_row, kTeamRows))
                         : 0;
    const Rows first = all_rows.at(first_row);
    bool is_valid[kTeamRows];
    Place label[kTeamRows], count[kTeamRows];
    Element target[kTeamRows];
#pragma unroll
    for (int r = 0; r < kTeamRows; ++r) {
      const i64 given = labels.at(first_row + r).get(r < rows);
      is_valid[r] = r < rows && given >= 0 && (!kHasScores || given < i64(params.length));
      label[r] = Place(given);
      target[r] = kHasScores ? first.at(r, Index(given)).get(is_valid[r]) : Element(given);
      count[r] = 0;
    }

    for (Index at = team_member() * kReach; at < params.length; at += kLoadsAtOnce * kSpan) {
      Element lanes[kLoadsAtOnce][kVector];
#pragma unroll
      for (int load = 0; load < kLoadsAtOnce; ++load) {
        const Index place = at + load * kSpan;
        read_vector(first.at(0, place), lanes[load], lanes_inside(rows, place, params.length));
      }
#pragma unroll
      for (int load = 0; load < kLoadsAtOnce; ++load) {
        const Index place = at + load * kSpan;
        const int inside = lanes_inside(rows, place, params.length);
        if (inside == 0) break;
#pragma unroll
        for (int i = 0; i < kVector; ++i) {
          const int r = row_of_lane(i);
          Place counts;
          count_element(lanes[load][i], target[r], Place(place + place_of_lane(i)), label[r],
                        counts);
          count[r] += i < inside ? counts : 0;
        }
      }
    }

#pragma unroll
    for (int r = 0; r < kTeamRows; ++r) {
      const Index total = over_team(count[r], Plus());
      if (team_member() != 0 || r >= rows) continue;
      tally.correct += is_valid[r] && (kHasScores ? total < params.k : total > 0);
      if (!is_valid[r]) tally.bad_row = least(tally.bad_row, u32(first_row + r));
    }
  }
  tally = over_block(tally);
  if (threadIdx.x == 0) tallies_in(workspace)[blockIdx.x] = tally;
}

template <class Labels, class Results>
__device__ __forceinline__ void add_up(Labels labels, Results results, const Params& params,
                                       void* workspace) {
  Tally tally = {0, kNoRow};
  for (u32 i = threadIdx.x; i < params.tallies; i += kThreads) {
    const Tally part = tallies_in(workspace)[i];
    tally = {tally.correct + part.correct, least(tally.bad_row, part.bad_row)};
  }
  tally = over_block(tally);
  if (threadIdx.x != 0) return;
  const bool refuses = kChecks && tally.bad_row != kNoRow;
  i64* const faults = static_cast<i64*>(workspace);
  faults[0] = refuses ? i64(tally.bad_row) : -1;
  faults[1] = labels.at(tally.bad_row).get(refuses);
  if (!refuses) results.put(i32(tally.correct), i32(params.neighbours));
}
