#pragma once

// gumbel_softmax in terms of Real, kSteps, kDraws, kDrawsInRuns, kSoft and kWinner. A row's scores
// and its peak are those of formulas.h.

#include <tiledag/codegen/cuda/loops.cuh>
#include <tiledag/codegen/cuda/row_teams.cuh>

// Passes over NaN, which shows in the sum of the weights instead.
struct Larger {
  __device__ __forceinline__ f32 operator()(f32 a, f32 b) const { return fmaxf(a, b); }
  __device__ __forceinline__ f64 operator()(f64 a, f64 b) const { return fmax(a, b); }
};

constexpr Index kNowhere = ~Index(0);

// Of a row, or a part of one. The least peak is finite, so that -inf has the weight 0.
struct Summary {
  Real peak = kLeastPeak;
  Real total = 0;
  Index winner = kNowhere;
};

// What one piece of a long row leaves in the workspace.
struct Piece {
  Real largest;
  Summary summary;
};

// The numbers of the stream from `first` on.
__device__ __forceinline__ void draw_run(u64 seed, u64 first, u32 (&bits)[kVector]) {
  constexpr int kWhole = (kVector + 3) / 4 * 4;
  u32 words[kWhole + 4] = {};
  const u32 skipped = first % 4;
#pragma unroll
  for (int i = 0; i <= kWhole; i += 4) {
    if (i < kWhole || skipped + kVector > kWhole)
      random_block(seed, first + i, words[i], words[i + 1], words[i + 2], words[i + 3]);
  }
  if (skipped != 0) {
#pragma unroll
    for (int i = 0; i <= kVector; ++i) words[i] = skipped & 2 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < kVector; ++i) words[i] = skipped & 1 ? words[i + 1] : words[i];
  }
#pragma unroll
  for (int i = 0; i < kVector; ++i) bits[i] = words[i];
}

// A thread's share of its team's rows. It holds one chunk in registers: kSteps vectors.
template <class X, class Noise, class Store>
struct GumbelRows {
  X x;
  Noise noise;
  Store y;
  const Params& params;
  u64 seed;
  u64 stream;  // the number of the first row's first element
  Real sharpness[2], scale;
  int rows;
  Index first;  // of the thread's places in the chunk
  Real values[kSteps][kVector];
  Real largest[kTeamRows];

  static constexpr int kChunk = kSteps * kSpan;

  __device__ __forceinline__ GumbelRows(X x, Noise noise, Store y, const Params& params, f64 tau,
                                        u64 seed, u64 offset)
      : x(x), noise(noise), y(y), params(params), seed(seed), stream(offset) {
    invert_tau(tau, sharpness[0], sharpness[1], scale);
    Index rest = team_number(blockIdx.x);
    const bool exists = rest < params.teams;
    const Index row =
        (kRowAxis == 0 ? rest : take_remainder(rest, params.counts[kRowAxis])) * kTeamRows;
    rows = exists ? int(Lesser()(params.neighbours - row, Index(kTeamRows))) : 0;
    go_to<kRowAxis>(row, rest);
#pragma unroll
    for (int r = 0; r < kTeamRows; ++r) largest[r] = kMinusInfinity;
  }

  template <int kAxis>
  __device__ __forceinline__ void go_to(Index here, Index rest) {
    x = x.template moved<kAxis>(here);
    noise = noise.template moved<kAxis>(here);
    y = y.template moved<kAxis>(here);
    stream += u64(here) * params.stream[kAxis];
    if constexpr (kAxis > 0) {
      const Index outer = kAxis == 1 ? rest : take_remainder(rest, params.counts[kAxis - 1]);
      go_to<kAxis - 1>(outer, rest);
    }
  }

  __device__ __forceinline__ Index place(int step) const { return first + step * kSpan; }
  __device__ __forceinline__ int inside(int step) const {
    return lanes_inside(rows, place(step), params.length);
  }
  __device__ __forceinline__ Real weight(Real score, Real peak) const {
    Real result;
    weigh(score, peak, sharpness[0], sharpness[1], result);
    return result;
  }

  __device__ __forceinline__ void go_to_chunk(Index chunk) {
    first = chunk * kChunk + team_member() * kReach;
  }

  // Lanes outside the rows get -inf.
  __device__ __forceinline__ void load_x() {
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      read_vector(x.template moved<kPlaceAxis>(place(step)), values[step], inside(step));
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        if (i >= inside(step)) values[step][i] = kMinusInfinity;
      }
    }
  }

  // The pairwise fold of the chunk's values in one row.
  template <class Combine>
  __device__ __forceinline__ Real fold_row(int row, Combine combine) const {
    Real parts[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      parts[step] = fold<kReach>(values[step] + row, combine);
    return fold<kSteps>(parts, combine);
  }

  __device__ __forceinline__ void noise_at(int step, Real (&lanes)[kVector]) const {
    if constexpr (kDraws) {
      const u64 number = stream + u64(place(step)) * params.stream[kPlaceAxis];
      u32 bits[kVector];
      if constexpr (kDrawsInRuns) draw_run(seed, number, bits);
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        if constexpr (!kDrawsInRuns)
          random_number(seed, number + u64(i) * params.stream[kVectorAxis], bits[i]);
        gumbel_noise(bits[i], lanes[i]);
      }
    } else {
      read_vector(noise.template moved<kPlaceAxis>(place(step)), lanes, inside(step));
    }
  }

  __device__ __forceinline__ void add_noise() {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (inside(step) == 0) continue;
      Real lanes[kVector];
      noise_at(step, lanes);
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        if (i >= inside(step)) continue;
        const Real shift = times(largest[row_of_lane(i)], -scale);
        values[step][i] = times_plus(lanes[i], scale, times_plus(values[step][i], scale, shift));
      }
    }
  }

  // Turns the scores into weights, and finds the first that is the peak.
  __device__ __forceinline__ void weigh_scores(Summary (&summaries)[kTeamRows]) {
#pragma unroll
    for (int step = kSteps - 1; step >= 0; --step) {
#pragma unroll
      for (int i = kVector - 1; i >= 0; --i) {
        Summary& row = summaries[row_of_lane(i)];
        if (kWinner && values[step][i] == row.peak) row.winner = place(step) + place_of_lane(i);
        values[step][i] = weight(values[step][i], row.peak);
      }
    }
#pragma unroll
    for (int r = 0; r < kTeamRows; ++r) summaries[r].total = fold_row(r, Plus());
  }

  // The same part of a row, beside a peak that is no lower.
  __device__ __forceinline__ Summary beside(const Summary& part, Real peak) const {
    return {peak, times(part.total, weight(part.peak, peak)),
            part.peak == peak ? part.winner : kNowhere};
  }
  __device__ __forceinline__ Summary merged(Summary a, Summary b) const {
    const Real peak = Larger()(a.peak, b.peak);
    a = beside(a, peak);
    b = beside(b, peak);
    return {peak, plus(a.total, b.total), Lesser()(a.winner, b.winner)};
  }
  // The members' summaries have one peak.
  __device__ __forceinline__ static Summary of_team(const Summary& part) {
    return {part.peak, over_team(part.total, Plus()),
            kWinner ? over_team(part.winner, Lesser()) : kNowhere};
  }
  __device__ __forceinline__ Summary merged_in_team(const Summary& part) const {
    return of_team(beside(part, over_team(part.peak, Larger())));
  }

  __device__ __forceinline__ void store_y(const Summary (&summaries)[kTeamRows]) const {
    Real inverse[kTeamRows], one[kTeamRows], zero[kTeamRows];
#pragma unroll
    for (int r = 0; r < kTeamRows; ++r)
      scales_of_row(summaries[r].total, inverse[r], one[r], zero[r]);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      Real result[kVector], soft[kVector];
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const int r = row_of_lane(i);
        const bool wins = place(step) + place_of_lane(i) == summaries[r].winner;
        soft[i] = kSoft ? times(values[step][i], inverse[r]) : 0;
        result[i] = !kWinner ? soft[i] : wins ? one[r] : zero[r];
      }
      write_vector(y.template moved<kPlaceAxis>(place(step)), inside(step), result, soft);
    }
  }

  // Rows of one chunk are read once, and stay in registers.
  __device__ __forceinline__ void do_whole_rows() {
    go_to_chunk(0);
    load_x();
#pragma unroll
    for (int r = 0; r < kTeamRows; ++r) largest[r] = over_team(fold_row(r, Larger()), Larger());
    add_noise();
    Summary summaries[kTeamRows];
#pragma unroll
    for (int r = 0; r < kTeamRows; ++r)
      summaries[r].peak = over_team(Larger()(kLeastPeak, fold_row(r, Larger())), Larger());
    weigh_scores(summaries);
#pragma unroll
    for (int r = 0; r < kTeamRows; ++r) summaries[r] = of_team(summaries[r]);
    store_y(summaries);
  }

  // Longer rows take the three kernels below. A piece has every gridDim.y-th chunk.
  template <class Body>
  __device__ __forceinline__ void for_each_chunk(Body body) {
    for (Index chunk = blockIdx.y; chunk < params.chunks; chunk += gridDim.y) {
      go_to_chunk(chunk);
      body();
    }
  }
  __device__ __forceinline__ static Piece& piece_of(void* workspace, int row, u32 piece) {
    return static_cast<Piece*>(
        workspace)[(u64(team_number(blockIdx.x)) * kTeamRows + row) * gridDim.y + piece];
  }

  __device__ __forceinline__ void find_largest(void* workspace) {
    for_each_chunk([&] {
      load_x();
#pragma unroll
      for (int r = 0; r < kTeamRows; ++r) largest[r] = Larger()(largest[r], fold_row(r, Larger()));
    });
#pragma unroll
    for (int r = 0; r < kTeamRows; ++r) {
      largest[r] = over_team(largest[r], Larger());
      if (team_member() == 0) piece_of(workspace, r, blockIdx.y).largest = largest[r];
    }
  }

  __device__ __forceinline__ void collect_largest(void* workspace) {
#pragma unroll
    for (int r = 0; r < kTeamRows; ++r) {
#pragma unroll 1
      for (u32 piece = team_member(); piece < gridDim.y; piece += kTeam)
        largest[r] = Larger()(largest[r], piece_of(workspace, r, piece).largest);
      largest[r] = over_team(largest[r], Larger());
    }
  }

  __device__ __forceinline__ void sum_up(void* workspace) {
    collect_largest(workspace);
    Summary so_far[kTeamRows];
    for_each_chunk([&] {
      load_x();
      add_noise();
      Summary parts[kTeamRows];
#pragma unroll
      for (int r = 0; r < kTeamRows; ++r)
        parts[r].peak = Larger()(so_far[r].peak, fold_row(r, Larger()));
      weigh_scores(parts);
#pragma unroll
      for (int r = 0; r < kTeamRows; ++r) {
        const Summary before = beside(so_far[r], parts[r].peak);
        so_far[r] = {before.peak, plus(before.total, parts[r].total),
                     Lesser()(before.winner, parts[r].winner)};
      }
    });
#pragma unroll
    for (int r = 0; r < kTeamRows; ++r) {
      so_far[r] = merged_in_team(so_far[r]);
      if (team_member() != 0) continue;
      Summary& kept = piece_of(workspace, r, blockIdx.y).summary;
      kept.peak = so_far[r].peak;
      kept.total = so_far[r].total;
      kept.winner = so_far[r].winner;
    }
  }

  __device__ __forceinline__ void write(void* workspace) {
    if (kSoft) collect_largest(workspace);
    Summary summaries[kTeamRows];
#pragma unroll
    for (int r = 0; r < kTeamRows; ++r) {
#pragma unroll 1
      for (u32 piece = team_member(); piece < gridDim.y; piece += kTeam) {
        const Summary& kept = piece_of(workspace, r, piece).summary;
        summaries[r] = merged(summaries[r], {kept.peak, kept.total, kept.winner});
      }
      summaries[r] = merged_in_team(summaries[r]);
    }
    for_each_chunk([&] {
      if constexpr (kSoft) {
        load_x();
        add_noise();
        Summary parts[kTeamRows];
#pragma unroll
        for (int r = 0; r < kTeamRows; ++r) parts[r].peak = summaries[r].peak;
        weigh_scores(parts);
      }
      store_y(summaries);
    });
  }
};
