#pragma once

// What the kernels of max pooling share. A slot's axes are those of layout.h.

#include <tiledag/codegen/cuda/loops.cuh>

constexpr int kGroups = 0, kPlanes = 1, kDepth = 2, kHeight = 3, kWidth = 4;

template <u32 kSize_, u32 kStride_, u32 kPadding_, u32 kDilation_>
struct FixedAxis {
  static constexpr Index kSize = kSize_, kStride = kStride_, kPadding = kPadding_,
                         kDilation = kDilation_;
  static constexpr Index kReach = (kSize - 1) * kDilation;

  // Of the windows that `covering` gives for so many places.
  __device__ static constexpr Index most_covering(Index places) {
    return (kReach + places - 1) / kStride + 1;
  }

  // The real places of window o, which are a dilation apart.
  __device__ static Range window(Index o, const Divisor& input, const Divisor&) {
    const Index padded = o * kStride;
    const Index skipped = padded < kPadding ? (kPadding - padded + kDilation - 1) / kDilation : 0;
    const Index reached = (input.value + kPadding - padded + kDilation - 1) / kDilation;
    return {padded + skipped * kDilation - kPadding, (reached < kSize ? reached : kSize) - skipped};
  }
  // The windows whose first and last places enclose any of the places from `first` to `last`.
  __device__ static Range covering(Index first, Index last, const Divisor&, const Divisor& output) {
    const Index begin =
        first + kPadding > kReach ? (first + kPadding - kReach - 1) / kStride + 1 : 0;
    const Index end = (last + kPadding) / kStride + 1;
    const Index real_end = end < output.value ? end : output.value;
    return {begin, real_end > begin ? real_end - begin : 0};
  }
};

struct AdaptiveAxis {
  static constexpr Index kSize = 0, kDilation = 1;

  // It is not known when compiling.
  __device__ static constexpr Index most_covering(Index) { return 0; }

  __device__ static Range window(Index o, const Divisor& input, const Divisor& output) {
    return covering(o, o, output, input);
  }
  __device__ static Range covering(Index first, Index last, const Divisor& input,
                                   const Divisor& output) {
    const Index begin = quotient(first * output.value, input);
    return {begin, quotient((last + 1) * output.value - 1, input) + 1 - begin};
  }
};

// Visits a window's real places along one axis, in order.
template <class Axis, class Visit>
__device__ __forceinline__ void for_each_tap(Range taps, Visit visit) {
  if constexpr (Axis::kSize >= 1 && Axis::kSize <= 5) {
    // With the last place in the stead of the padding, no load waits for a branch.
#pragma unroll
    for (Index tap = 0; tap < Axis::kSize; ++tap) {
      visit(taps.first + (tap < taps.count ? tap : taps.count - 1) * Axis::kDilation,
            tap < taps.count);
    }
  } else {
    for (Index tap = 0; tap < taps.count; ++tap) visit(taps.first + tap * Axis::kDilation, true);
  }
}

// The first of a thread's kLanes places of the store slot, which run along kLaneAxis.
struct Item {
  Index group, plane, depth, row, column;

  template <class Slot>
  __device__ __forceinline__ Slot place_of(const Slot& slot) const {
    return slot.at(group, plane, depth, row, column);
  }
};

// Neighbouring items are neighbours along kLaneAxis.
template <int kLaneAxis, int kLanes>
__device__ __forceinline__ Item item_at(Index number, const Params& params) {
  Item item;
  if constexpr (kLaneAxis == kPlanes)
    item.plane = take_remainder(number, params.item_planes) * kLanes;
  item.column = take_remainder(number, params.item_columns) * (kLaneAxis == kWidth ? kLanes : 1);
  item.row = take_remainder(number, params.item_rows);
  item.depth = take_remainder(number, params.item_layers);
  if constexpr (kLaneAxis != kPlanes) item.plane = take_remainder(number, params.item_planes);
  item.group = number;
  return item;
}

__device__ __forceinline__ Index flat_place(Index depth, Index row, Index column,
                                            const Params& params) {
  return (depth * params.height.value + row) * params.width.value + column;
}
