#pragma once

// Views change where an element is, and never its value. A kernel does them by reading and writing
// at other places, so they cost no pass over memory. docs/views.md is the guide.
//
// A size is an integer, an integer number of the call, or arithmetic on those and on size_along.
// A negative axis counts from the end.

#include <optional>
#include <vector>

#include <tiledag/dag/formulas/value.h>
#include <tiledag/dag/ir/primitive.h>
#include <tiledag/dag/shapes/dims.h>

namespace tiledag {

/// The extent of an axis, as a number. One graph serves every extent.
Value size_along(const Value& a, int axis);

/// Python's start:stop:step. `{}` leaves a part out, so `{{}, {}, -1}` is ::-1.
struct Range {
  std::optional<Value> start = {};
  std::optional<Value> stop = {};
  std::optional<Value> step = {};
};

Value slice(const Value& a, int axis, const Range& range);
/// `a`, with `patch` in place of that slice. The patch is broadcast, and converted as by `cast`.
Value with_slice(const Value& a, int axis, const Range& range, const Value& patch);
/// a[index] along an axis, which the result lacks. A negative index counts from the end.
Value pick(const Value& a, int axis, const Value& index);
Value with_pick(const Value& a, int axis, const Value& index, const Value& patch);

Value transpose(const Value& a, int axis, int other);
/// Axis i of the result is axis `axes[i]` of `a`.
Value permute(const Value& a, const Dims& axes);
/// In row-major order. One size may be -1, which takes what is left.
Value reshape(const Value& a, const std::vector<Value>& sizes);
/// Puts axes of those sizes in place of one.
Value unflatten(const Value& a, int axis, const std::vector<Value>& sizes);
/// Joins the axes from `first` to `last`, both included.
Value flatten(const Value& a, int first = 0, int last = -1);
/// The axis must have the extent 1.
Value squeeze(const Value& a, int axis);
/// The new axis of extent 1 is numbered as in the result.
Value unsqueeze(const Value& a, int axis);
/// Broadcasts `a` with that shape.
Value expand(const Value& a, const std::vector<Value>& sizes);

Value flip(const Value& a, int axis);
/// Element i moves to i + shift, around the end.
Value roll(const Value& a, int axis, const Value& shift);
/// The whole axis, so many times over: a b a b.
Value tile(const Value& a, int axis, const Value& times);
/// Each element so many times: a a b b. This is nearest upsampling.
Value repeat_each(const Value& a, int axis, const Value& times);
/// Windows of `length`, `step` apart. The axis counts them, and a new last axis runs along each.
Value windows(const Value& a, int axis, const Value& length, const Value& step = 1);

/// The parts are promoted to one dtype.
Value cat(const std::vector<Value>& parts, int axis);
Value stack(const std::vector<Value>& parts, int axis);
/// The sizes must add up to the extent.
std::vector<Value> split(const Value& a, int axis, const std::vector<Value>& sizes);
/// Parts of the extent over `count`, rounded up. The last ones take what is left, which may be
/// none.
std::vector<Value> chunk(const Value& a, int axis, int count);

/// What a b c is padded with, by two on each side.
enum class Padding : uint8_t {
  reflect,    ///< c b | a b c | b a
  replicate,  ///< a a | a b c | c c
  circular,   ///< b c | a b c | a b
};
Value pad(const Value& a, int axis, const Value& before, const Value& after, Padding padding);
/// Pads with a constant. A negative width takes elements away.
Value pad(const Value& a, int axis, const Value& before, const Value& after, const Value& fill = 0);

/// Zeros above, or below, a diagonal of the last two axes. 0 is the main one, and 1 lies above it.
Value tril(const Value& a, const Value& diagonal = 0);
Value triu(const Value& a, const Value& diagonal = 0);

// New tensors, which take no memory. One operand must be more than a literal number.
/// `fill` is converted as by `cast`.
Value full(const std::vector<Value>& sizes, const Value& fill, DType dtype);
Value zeros(const std::vector<Value>& sizes, DType dtype);
/// 0, 1, ... up to count - 1, as i64.
Value arange(const Value& count);

namespace detail {

/// `size`, which a call must find from `least` to `most`. Its message names that axis of `a`.
Value checked_size(Checked what, const Value& size, const Value& least, const Value& most,
                   const Value& a, int axis);

/// False, in the shape of `a` with `sizes` in place of those axes, or of all if none are given.
Value shape_with(const Value& a, const Dims& axes, const std::vector<Value>& sizes);

/// `a` broadcast with `like`, in its own dtype.
Value broadcast_with(const Value& a, const Value& like);

}  // namespace detail
}  // namespace tiledag
