#pragma once

#include <tiledag/nodes/max_pool/cuda/windows.cuh>

// The greatest value of a window so far, and its place. It starts as -inf at the first real place.
template <class T>
struct Best {
  T value;
  Index place;

  __device__ __forceinline__ void offer(T offered, Index offered_place, bool is_real) {
    if (is_real && (offered > value || offered != offered)) *this = {offered, offered_place};
  }
};

template <class T>
__device__ __forceinline__ Best<T> nothing_yet(Index first_place) {
  return {T(__int_as_float(0xff800000)), first_place};
}

// Of two parts of one window.
struct BetterOfTwo {
  template <class T>
  __device__ __forceinline__ Best<T> operator()(Best<T> a, Best<T> b) const {
    const bool b_wins = b.value != b.value
                            ? a.value == a.value || b.place > a.place
                            : b.value > a.value || (b.value == a.value && b.place < a.place);
    return b_wins ? b : a;
  }
};

template <class T>
__device__ __forceinline__ Best<T> __shfl_xor_sync(u32 mask, Best<T> best, int apart) {
  return {__shfl_xor_sync(mask, best.value, apart), __shfl_xor_sync(mask, best.place, apart)};
}

template <class Result, int kLaneAxis, class Store, class T, int N>
__device__ __forceinline__ void store_best(const Store& store, const Best<T> (&best)[N]) {
  T values[N];
  Result places[N];
#pragma unroll
  for (int lane = 0; lane < N; ++lane) {
    values[lane] = best[lane].value;
    places[lane] = best[lane].place;
  }
  store.template store<kLaneAxis>(values, places);
}

// A thread takes one window of each of kLanes planes. Or kTeam threads share the columns of those,
// and kAbreast such teams sit side by side.
template <class Depth, class Height, class Width, class Result, int kLaneAxis, int kLanes,
          int kAbreast, int kTeam, class X, class Store>
__device__ __forceinline__ void pool_windows(const X& x, const Store& store, const Params& params) {
  using T = typename X::Type;
  using Team = Teams<kAbreast, kTeam>;
  const Index member = Team::member(thread_number());
  const Index number = Team::team(thread_number());
  if (kTeam == 1 && number >= params.items) return;
  const Item item = item_at<kLaneAxis, kLanes>(number < params.items ? number : 0, params);
  const Range layers = Depth::window(item.depth, params.depth, params.pooled_depth);
  const Range rows = Height::window(item.row, params.height, params.pooled_height);
  const Range columns = Width::window(item.column, params.width, params.pooled_width);

  Best<T> best[kLanes];
#pragma unroll
  for (Best<T>& lane : best)
    lane = nothing_yet<T>(flat_place(layers.first, rows.first, columns.first, params));
  for_each_tap<Depth>(layers, [&](Index depth, bool is_real_layer) {
    for_each_tap<Height>(rows, [&](Index row, bool is_real_row) {
      const auto visit = [&](Index column, bool is_real) {
        T values[kLanes];
        x.at(item.group, item.plane, depth, row, column).template load<kPlanes>(values);
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
          best[lane].offer(values[lane], flat_place(depth, row, column, params),
                           is_real_layer && is_real_row && is_real);
        }
      };
      if constexpr (kTeam == 1) {
        for_each_tap<Width>(columns, visit);
      } else {
#pragma unroll 4
        for (Index tap = member; tap < columns.count; tap += kTeam)
          visit(columns.first + tap * Width::kDilation, true);
      }
    });
  });

#pragma unroll
  for (Best<T>& lane : best) lane = Team::template combine<kAbreast * kTeam>(lane, BetterOfTwo());
  if (member == 0 && number < params.items) store_best<Result, kPlanes>(item.place_of(store), best);
}

// A thread takes kLanes neighbouring windows of a row. It loads the kLanes * kStride columns that
// are its own as vectors, and singly the few on either side, which may be padding.
template <class Depth, class Height, class Width, class Result, int kLanes, class X, class Store>
__device__ __forceinline__ void pool_runs(const X& x, const Store& store, const Params& params) {
  using T = typename X::Type;
  constexpr int kOwn = kLanes * Width::kStride;
  constexpr int kBefore = Width::kPadding;
  constexpr int kLast = (kLanes - 1) * Width::kStride + Width::kReach;
  if (thread_number() >= params.items) return;
  const Item item = item_at<kWidth, kLanes>(thread_number(), params);
  const Range layers = Depth::window(item.depth, params.depth, params.pooled_depth);
  const Range rows = Height::window(item.row, params.height, params.pooled_height);
  const Index first_own = item.column * Width::kStride;

  Best<T> best[kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    const Range columns = Width::window(item.column + lane, params.width, params.pooled_width);
    best[lane] = nothing_yet<T>(flat_place(layers.first, rows.first, columns.first, params));
  }
  for_each_tap<Depth>(layers, [&](Index depth, bool is_real_layer) {
    for_each_tap<Height>(rows, [&](Index row, bool is_real_row) {
      const X line = x.at(item.group, item.plane, depth, row, first_own);
      T own[kOwn];
      line.template load<kWidth>(own);
#pragma unroll
      for (int i = 0; i <= kLast; ++i) {
        const int column = i - kBefore;
        const bool is_own = column >= 0 && column < kOwn;
        const bool is_real = is_own || first_own + column < params.width.value;
        const T value =
            is_own ? own[is_own ? column : 0] : line.template moved<kWidth>(column).get(is_real);
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
          const int along = i - lane * int(Width::kStride);
          if (along < 0 || along > int(Width::kReach) || along % Width::kDilation != 0) continue;
          best[lane].offer(value, flat_place(depth, row, first_own + column, params),
                           is_real_layer && is_real_row && is_real);
        }
      }
    });
  });
  store_best<Result, kWidth>(item.place_of(store), best);
}
