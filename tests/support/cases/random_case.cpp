#include "support/cases/random_case.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include <tiledag/dag/layout.h>

#include "support/cases/random_graph.h"

namespace tiledag::test {
namespace {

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
  if (!shape.empty() && choices.one_in(30)) shape[choices.below(shape.size())] = 0;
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
  Arrangement arrangement = {shape, !choices.one_in(2), choices.one_in(3) ? choices.below(17) : 0};
  int64_t dense = 1;
  for (const size_t axis : order) {
    if (is_sliced && choices.one_in(4)) dense *= choices.between(2, 5);
    arrangement.strides[axis] =
        is_sliced ? dense * choices.among({1, 1, 1, -1, is_written ? 1 : 0}) : dense;
    dense *= std::max<int64_t>(shape[axis], 1);
    if (is_sliced && choices.one_in(3)) dense += choices.between(1, 8);
  }
  return arrangement;
}

Case random_case(Choices& choices, bool with_reductions) {
  Dims full = random_shape(choices);
  Case call = {Graph(random_graph(choices, full.size(), with_reductions))};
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
  call.as_if_huge = choices.one_in(2);
  call.data_seed = choices.below(1 << 20);
  return call;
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
  return text + fmt::format("in place {}, axes {}, keepdim {}, as if huge {}\n", call.in_place,
                            to_string(call.options.axes), call.options.keepdim, call.as_if_huge);
}

}  // namespace tiledag::test
