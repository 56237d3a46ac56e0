#include "support/cases/random_case.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include <tiledag/dag/shapes/layout.h>

#include "support/cases/random_graph.h"

namespace tiledag::test {
namespace {

/// Other extents, most of which the same kernels serve: a short inner one is part of a schedule.
void vary_extents(Choices& choices, Dims& shape) {
  constexpr int64_t kLongestShortRow = 64;
  Choices& details = choices.details();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    int64_t& extent = shape[axis];
    if (extent > kLongestShortRow) {
      extent = details.between(kLongestShortRow + 1, details.between(kLongestShortRow + 1, extent));
    } else if (extent > 1 && details.one_in(axis + 1 == shape.size() ? 40 : 4)) {
      extent = details.between(extent / 2 + 1, extent);
    }
  }
}

/// Lengthens one axis, so that whole vectors, several tiles and several blocks have work.
void make_large(Choices& choices, Dims& shape) {
  constexpr int64_t kMostElements = 1 << 17;  // so that a sum of i8 is exact in f32
  const int64_t most = kMostElements >> choices.among({2, 2, 2, 1, 0});
  int64_t& extent = shape[choices.below(std::ssize(shape))];
  const int64_t others = detail::element_count(shape) / extent;
  extent = choices.details().between(kLargeCase + others, most) / others;
}

Dims random_shape(Choices& choices) {
  constexpr int64_t kMostElements = 6000;
  Dims shape;
  for (auto rank = choices.among({1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 0, 6}); rank > 0; --rank) {
    switch (choices.below(5)) {
      case 0:
      case 1: shape.push_back(choices.between(1, 9)); break;
      case 2: shape.push_back(choices.between(10, 70)); break;
      case 3: shape.push_back(choices.among({4, 8, 16, 32, 64, 128})); break;
      default: shape.push_back(choices.between(65, 700));
    }
  }
  for (size_t axis = choices.below(6); detail::element_count(shape) > kMostElements; ++axis) {
    int64_t& extent = shape[axis % shape.size()];
    extent = (extent + 1) / 2;
  }
  if (choices.is_varied()) vary_extents(choices, shape);
  if (choices.one_in(4) && !shape.empty()) make_large(choices, shape);
  Choices& details = choices.details();
  if (!shape.empty() && details.one_in(choices.is_varied() ? 200 : 30))
    shape[details.below(shape.size())] = 0;
  return shape;
}

Dims broadcast_from(Choices& choices, const Dims& full, bool keeps_rank) {
  if (!choices.one_in(keeps_rank ? 6 : 2)) return full;
  Dims shape;
  for (const int64_t extent : full) {
    const bool is_broadcast = choices.one_in(2);
    if (!is_broadcast || keeps_rank || !shape.empty()) shape.push_back(is_broadcast ? 1 : extent);
  }
  return shape;
}

}  // namespace

Arrangement random_arrangement(Choices& choices, const Dims& shape, bool is_written,
                               bool is_plain) {
  std::vector<size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (!is_plain && choices.one_in(4)) {
    for (size_t i = 1; i < order.size(); ++i) std::swap(order[i], order[i - choices.below(i + 1)]);
  }
  const bool is_sliced = !is_plain && choices.one_in(4);
  Choices& details = choices.details();
  Arrangement arrangement = {shape, !details.one_in(2), details.one_in(3) ? details.below(17) : 0};
  int64_t dense = 1;
  for (const size_t axis : order) {
    if (is_sliced && choices.one_in(4)) dense *= choices.between(2, 5);
    arrangement.strides[axis] =
        is_sliced ? dense * choices.among({1, 1, 1, -1, is_written ? 1 : 0}) : dense;
    dense *= std::max<int64_t>(shape[axis], 1);
    if (is_sliced && choices.one_in(3)) dense += details.between(1, 8);
  }
  return arrangement;
}

Case random_case(Choices& choices, Reductions reductions) {
  const bool with_reductions = reductions != Reductions::none;
  Dims full = random_shape(choices);
  const bool is_long = choices.is_varied() && choices.one_in(500);
  Case call = {Graph(random_graph(choices, full.size(), reductions, is_long ? 400 : kFewSteps))};
  call.ends_in_rounded_sum = reductions == Reductions::rounded;
  const detail::FlatGraph& graph = call.graph.flat();
  if (with_reductions && !graph.common_shape) std::ranges::replace(full, 0, 2);  // amax refuses it

  Dims domain;
  for (const detail::GraphInput& input : graph.inputs) {
    const bool is_packed = input.kind == detail::InputKind::packed;
    const Dims shape = is_packed ? Dims{detail::ceil_div(detail::element_count(domain), 8)}
                                 : broadcast_from(choices, full, call.shapes.empty());
    if (!is_packed) domain = *detail::broadcast_shapes(domain, shape);
    call.shapes.push_back(shape);
    call.inputs.push_back(random_arrangement(choices, shape, false, is_packed));
  }
  if (with_reductions && graph.common_shape) {
    const auto rank = static_cast<int64_t>(full.size());
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (choices.one_in(2)) call.options.axes.push_back(choices.one_in(3) ? axis - rank : axis);
    }
    call.options.keepdim = choices.one_in(2);
  }

  const detail::ShapedGraph shaped =
      detail::infer_shapes(graph, {call.shapes, call.options.axes, call.options.keepdim});
  for (const detail::GraphOutput& output : shaped.graph.outputs) {
    call.outputs.push_back(
        random_arrangement(choices, shaped.stored_shape(output), true, output.packed));
  }
  const detail::GraphOutput& first = shaped.graph.outputs[0];
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (graph.inputs[i].kind == detail::InputKind::tensor &&
        call.shapes[i] == shaped.stored_shape(first) &&
        graph.inputs[i].dtype == stored_dtype(shaped.graph, first) && call.in_place < 0 &&
        choices.one_in(3)) {
      call.in_place = static_cast<int>(i);
      call.inputs[i] = call.outputs[0];
    }
  }
  call.machine = draw_machine(choices, 2);
  call.data_seed = choices.details().below(1 << 20);
  return call;
}

void spread_apart(Case& call, Choices& choices, int64_t bytes) {
  const auto spread = [&](Dims& strides, const Dims& shape, DType dtype) {
    const auto jump = [&](size_t axis) { return shape[axis] > 1 ? std::abs(strides[axis]) : 0; };
    size_t outermost = 0;
    for (size_t axis = 1; axis < shape.size(); ++axis) {
      if (jump(axis) > jump(outermost)) outermost = axis;
    }
    if (choices.one_in(3) || shape.empty() || jump(outermost) == 0) return;
    const int64_t more = detail::round_up(bytes / size_of(dtype) / (shape[outermost] - 1), 64);
    strides[outermost] += strides[outermost] < 0 ? -more : more;
  };
  const detail::ShapedGraph shaped = detail::infer_shapes(
      call.graph.flat(), {call.shapes, call.options.axes, call.options.keepdim});
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const detail::GraphInput& input = call.graph.flat().inputs[i];
    if (input.kind != detail::InputKind::packed)
      spread(call.inputs[i].strides, call.shapes[i], input.dtype);
  }
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const detail::GraphOutput& output = shaped.graph.outputs[i];
    if (output.packed) continue;
    spread(call.outputs[i].strides, shaped.shapes[output.value], shaped.graph[output.value].dtype);
  }
  if (call.in_place >= 0) call.inputs[call.in_place] = call.outputs[0];
}

std::string describe_case(const Case& call) {
  const auto describe = [](const Arrangement& arrangement) {
    return fmt::format("strides {}, lead {}\n", to_string(arrangement.strides), arrangement.lead);
  };
  std::string text = call.graph.text();
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    text += fmt::format("input {}: {}, {}", i, to_string(call.shapes[i]), describe(call.inputs[i]));
  }
  for (const Arrangement& output : call.outputs) text += "output: " + describe(output);
  return text + fmt::format("in place {}, axes {}, keepdim {}, machine {}\n", call.in_place,
                            to_string(call.options.axes), call.options.keepdim,
                            static_cast<int>(call.machine));
}

}  // namespace tiledag::test
