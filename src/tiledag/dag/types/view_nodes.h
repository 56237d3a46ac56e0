#pragma once

// Views in DAG types. Each is the function of views.h that has its name, with the axes and sizes
// as template arguments.

#include <cstdint>
#include <span>
#include <vector>

#include <tiledag/dag/formulas/views.h>
#include <tiledag/dag/types/nodes.h>

namespace tiledag::detail {

using ViewOperands = std::span<const Value>;

template <class T, int... kAxes>
constexpr NodeSpec view_node(int arity, ResultsFormula formula, bool has_valid_sizes = true) {
  NodeSpec node = make_node<T>(Form::view, arity, Takes::anything);
  node.results_formula = formula;
  node = requiring(((-kMaxRank <= kAxes && kAxes < kMaxRank) && ...), Problem::view_axis, node);
  return requiring(has_valid_sizes, Problem::view_size, node);
}

namespace vec {

/// a[start:stop:step] along the axis, by Python's rules.
template <class T, int kAxis, int64_t kStart, int64_t kStop = INT64_MAX, int64_t kStep = 1>
struct Slice {
  static std::vector<Value> of(ViewOperands x) {
    return {slice(x[0], kAxis, {kStart, kStop, kStep})};
  }
  static constexpr NodeSpec kNode = view_node<T, kAxis>(1, &of, kStep != 0);
};

/// (a, patch) gives a, with the patch broadcast to that slice.
template <class T, int kAxis, int64_t kStart, int64_t kStop = INT64_MAX, int64_t kStep = 1>
struct WithSlice {
  static std::vector<Value> of(ViewOperands x) {
    return {with_slice(x[0], kAxis, {kStart, kStop, kStep}, x[1])};
  }
  static constexpr NodeSpec kNode = view_node<T, kAxis>(2, &of, kStep != 0);
};

template <class T, int kAxis = -2, int kOther = -1>
struct Transpose {
  static std::vector<Value> of(ViewOperands x) { return {transpose(x[0], kAxis, kOther)}; }
  static constexpr NodeSpec kNode = view_node<T, kAxis, kOther>(1, &of);
};

template <class T, int64_t... kSizes>
struct Reshape {
  static std::vector<Value> of(ViewOperands x) { return {reshape(x[0], {Value(kSizes)...})}; }
  static constexpr NodeSpec kNode = view_node<T>(
      1, &of,
      sizeof...(kSizes) <= kMaxRank && ((kSizes >= -1) && ...) && (0 + ... + (kSizes < 0)) <= 1);
};

template <class T, int kAxis>
struct Flip {
  static std::vector<Value> of(ViewOperands x) { return {flip(x[0], kAxis)}; }
  static constexpr NodeSpec kNode = view_node<T, kAxis>(1, &of);
};

template <class T, int kAxis, int64_t kShift>
struct Roll {
  static std::vector<Value> of(ViewOperands x) { return {roll(x[0], kAxis, kShift)}; }
  static constexpr NodeSpec kNode = view_node<T, kAxis>(1, &of);
};

/// Of one operand or more.
template <class T, int kAxis>
struct Cat {
  static std::vector<Value> of(ViewOperands x) { return {cat({x.begin(), x.end()}, kAxis)}; }
  static constexpr NodeSpec kNode = view_node<T, kAxis>(kAnyArity, &of);
};

/// Of (a, fill).
template <class T, int kAxis, int64_t kBefore, int64_t kAfter>
struct Pad {
  static std::vector<Value> of(ViewOperands x) { return {pad(x[0], kAxis, kBefore, kAfter, x[1])}; }
  static constexpr NodeSpec kNode = view_node<T, kAxis>(2, &of);
};

/// Pads with the tensor's own elements.
template <class T, int kAxis, int64_t kBefore, int64_t kAfter, Padding kPadding>
struct PadEdges {
  static std::vector<Value> of(ViewOperands x) {
    return {pad(x[0], kAxis, kBefore, kAfter, kPadding)};
  }
  static constexpr NodeSpec kNode = view_node<T, kAxis>(1, &of, kBefore >= 0 && kAfter >= 0);
};

template <class T, int kAxis, int64_t kLength, int64_t kStep = 1>
struct Windows {
  static std::vector<Value> of(ViewOperands x) { return {windows(x[0], kAxis, kLength, kStep)}; }
  static constexpr NodeSpec kNode = view_node<T, kAxis>(1, &of, kLength >= 0 && kStep >= 1);
};

}  // namespace vec
}  // namespace tiledag::detail
