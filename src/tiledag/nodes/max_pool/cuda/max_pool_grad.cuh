#pragma once

#include <tiledag/nodes/max_pool/cuda/windows.cuh>

// Each element of dx adds up the windows over it, so no two threads write one place. That finds
// every index that lies in its own window. `find_strays` runs first; if it sees one that does not,
// each element looks at all the windows of its plane.

template <class Place>
__device__ __forceinline__ bool is_in_plane(Place index, const Params& params) {
  return index >= 0 &&
         u64(index) < u64(params.depth.value) * params.height.value * params.width.value;
}

template <class Depth, class Height, class Width, int kLaneAxis, int kLanes, class Places>
__device__ __forceinline__ void find_strays(const Places& index, u32* has_strays,
                                            const Params& params) {
  if (thread_number() >= params.items) return;
  const Item item = item_at<kLaneAxis, kLanes>(thread_number(), params);
  typename Places::Type places[kLanes];
  item.place_of(index).template load<kLaneAxis>(places);
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    Index rest = places[lane];
    const Index column = take_remainder(rest, params.width);
    const Index row = take_remainder(rest, params.height);
    const auto has = [](Range windows, Index window) {
      return window - windows.first < windows.count;
    };
    const bool is_found =
        has(Depth::covering(rest, rest, params.depth, params.pooled_depth), item.depth) &&
        has(Height::covering(row, row, params.height, params.pooled_height), item.row) &&
        has(Width::covering(column, column, params.width, params.pooled_width),
            item.column + (kLaneAxis == kWidth ? lane : 0));
    if (!is_found && is_in_plane(places[lane], params)) *has_strays = 1;
  }
}

template <class Depth, class Height, class Width, int kLaneAxis, int kLanes, class Dout,
          class Places, class Store>
__device__ __forceinline__ void gather_gradient(const Dout& dout, const Places& index,
                                                const Store& store, bool has_strays,
                                                const Params& params) {
  using Place = typename Places::Type;
  constexpr int kLoaded = kLaneAxis == kPlanes ? kLanes : 1;
  if (thread_number() >= params.items) return;
  const Item item = item_at<kLaneAxis, kLanes>(thread_number(), params);
  Range layers = Depth::covering(item.depth, item.depth, params.depth, params.pooled_depth);
  Range rows = Height::covering(item.row, item.row, params.height, params.pooled_height);
  Range columns = Width::covering(item.column, item.column + kLanes - kLoaded, params.width,
                                  params.pooled_width);

  const Index first_place = flat_place(item.depth, item.row, item.column, params);
  typename Dout::Type sums[kLanes] = {};
  const auto add_window = [&](Index depth, Index row, Index column, bool is_real) {
    Place places[kLoaded];
    typename Dout::Type shares[kLoaded];
    index.at(item.group, item.plane, depth, row, column).template load<kPlanes>(places, is_real);
    dout.at(item.group, item.plane, depth, row, column).template load<kPlanes>(shares, is_real);
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      if (is_real &&
          places[lane % kLoaded] == Place(first_place + (kLaneAxis == kWidth ? lane : 0)))
        sums[lane] = plus(sums[lane], shares[lane % kLoaded]);
    }
  };

  // A few windows are spelled out, so that their loads are in flight together.
  constexpr Index kLayers = Depth::most_covering(1), kRows = Height::most_covering(1);
  constexpr Index kColumns = Width::most_covering(kLanes - kLoaded + 1);
  constexpr f64 kLoads = f64(kLayers) * kRows * kColumns * kLoaded;
  if constexpr (kLoads >= 1 && kLoads <= 32) {
    if (!has_strays) {
#pragma unroll
      for (Index i = 0; i < kLayers * kRows * kColumns; ++i) {
        const Index layer = i / kColumns / kRows, row = i / kColumns % kRows, column = i % kColumns;
        add_window(layers.first + layer, rows.first + row, columns.first + column,
                   layer < layers.count && row < rows.count && column < columns.count);
      }
      return item.place_of(store).template store<kLaneAxis>(sums);
    }
  }

  if (has_strays) {
    layers = {0, params.pooled_depth.value};
    rows = {0, params.pooled_height.value};
    columns = {0, params.pooled_width.value};
  }
#pragma unroll 1
  for (Index depth = layers.first; depth < layers.first + layers.count; ++depth) {
#pragma unroll 1
    for (Index row = rows.first; row < rows.first + rows.count; ++row) {
#pragma unroll 2
      for (Index column = columns.first; column < columns.first + columns.count; ++column)
        add_window(depth, row, column, true);
    }
  }
  item.place_of(store).template store<kLaneAxis>(sums);
}

template <int kLaneAxis, class X, class Places, class Store>
__device__ __forceinline__ void take_at_index(const X& x, const Places& index, const Store& store,
                                              const Params& params) {
  if (thread_number() >= params.items) return;
  const Item item = item_at<kLaneAxis, 1>(thread_number(), params);
  const auto place = item.place_of(index).get();
  const bool is_inside = is_in_plane(place, params);
  Index rest = place;
  const Index column = take_remainder(rest, params.width);
  const Index row = take_remainder(rest, params.height);
  const auto value = x.at(item.group, item.plane, rest, row, column).get(is_inside);
  item.place_of(store).put(is_inside ? value : 0);
}
