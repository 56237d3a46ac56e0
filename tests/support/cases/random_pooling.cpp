#include <algorithm>

#include <tiledag/dag/formulas/functions.h>
#include <tiledag/dag/formulas/value_access.h>
#include <tiledag/dag/ir/node.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/nodes/max_pool/nodes.h>

#include "support/cases/random_case.h"

namespace tiledag::test {
namespace {

using detail::NodeAttributes;

/// Windows that always fit, since no dilation is longer than its axis.
NodeAttributes random_windows(Choices& choices, const Dims& plane) {
  const int64_t kind = choices.below(8);
  Dims sizes;
  Dims strides;
  Dims paddings;
  Dims dilations;
  for (const int64_t extent : plane) {
    const int64_t dilation = kind == 4 ? choices.between(1, std::min<int64_t>(extent, 3)) : 1;
    const int64_t fitting = (extent - 1) / dilation + 1;
    const int64_t size = kind == 7
                             ? choices.between(1, 6)
                             : choices.between(1, std::min<int64_t>(fitting, kind == 5 ? 20 : 3));
    sizes.push_back(size);
    strides.push_back(kind == 3 ? choices.between(1, 5) : choices.among({2, 1}));
    paddings.push_back(choices.between(0, size / 2));
    dilations.push_back(dilation);
  }
  return {Dims{plane.size()},      sizes,           strides,        paddings, dilations,
          Dims{choices.one_in(2)}, Dims{kind == 6}, Dims{kind == 7}};
}

Arrangement pooling_arrangement(Choices& choices, const Dims& shape, size_t channel_axis,
                                int64_t layout, bool is_written) {
  Arrangement arrangement = random_arrangement(choices, shape, is_written, layout < 4);
  if (layout == 2 || layout == 3) {
    Dims order = detail::row_major_strides(detail::filled_dims(shape.size(), 3));
    for (int64_t& stride : order) stride *= 2;
    order[channel_axis] = 1;
    arrangement.strides = detail::dense_strides_like(shape, order);
  }
  return arrangement;
}

}  // namespace

Case random_pooling(Choices& choices) {
  Dims plane;
  if (choices.one_in(4)) plane.push_back(choices.between(1, 4));
  plane.push_back(choices.between(1, 9));
  plane.push_back(choices.one_in(2) ? choices.among({8, 16, 32}) : choices.between(1, 45));
  Dims shape =
      choices.one_in(2) ? Dims{} : Dims{choices.details().between(1, choices.is_varied() ? 4 : 2)};
  const size_t channel_axis = shape.size();
  shape.push_back(choices.among({1, 3, 4, 8, 11}));
  Dims of_channels = {shape.back()};
  for (const int64_t extent : plane) {
    shape.push_back(extent);
    of_channels.push_back(1);
  }

  detail::Builder builder("pooling");
  const DType dtype = choices.among({DType::f32, DType::f16, DType::bf16, DType::f64});
  const DType index_dtype = choices.among({DType::i32, DType::i64});
  std::vector<Dims> shapes;
  const auto input = [&](DType of, const Dims& its_shape) {
    shapes.push_back(its_shape);
    const Value value = detail::value_of(builder, builder.input(of));
    return cast(value, detail::compute_dtype(of));
  };
  // Random elements are often NaN, and then no kernel would keep to its fast path.
  const auto numbers = [&](const Dims& its_shape) {
    const Value x = input(dtype, its_shape);
    return choices.one_in(4) ? x : select(is_nan(x), 1, x);
  };

  const NodeAttributes windows = random_windows(choices, plane);
  NodeAttributes forward = windows;
  forward.emplace_back(Dims{detail::bits_of(index_dtype)});
  detail::NodeSite site = {"pooling", {}, {}, {shape}, {dtype}, {}};
  for (const std::optional<Dims>& attribute : forward) site.attributes.push_back(*attribute);
  const Dims pooled = detail::max_pool_node().result_shapes(site)[0];
  const auto pool = [&] {
    Value x = numbers(shape);
    if (choices.one_in(3)) x = max(x * numbers(of_channels), 0);
    return apply_node(detail::max_pool_node(), forward, std::array{x});
  };

  std::vector<Value> results;
  Dims result_shape = pooled;
  if (choices.below(5) < 3) {
    results = pool();
  } else {
    // An index of the forward pass, or one that may be anywhere in or near the plane.
    const bool strays = choices.one_in(2);
    const Value index =
        strays ? floor_mod(input(index_dtype, pooled), detail::element_count(plane) + 4) - 2
               : pool()[1];
    NodeAttributes backward = windows;
    backward.insert(backward.end(), {shape, Dims{!strays && choices.one_in(2)}});
    const bool takes = choices.one_in(5);
    results = apply_node(takes ? detail::max_pool_take_node() : detail::max_pool_grad_node(),
                         backward, std::array{numbers(takes ? shape : pooled), index});
    if (!takes) result_shape = shape;
  }
  const int64_t tail = choices.below(5);
  if (tail > 2) results[0] = results[0] + input(dtype, tail == 3 ? of_channels : result_shape);
  results[0] = cast(results[0], dtype);
  for (const Value& result : results) builder.output(detail::rounded_node(builder, result));

  Case call = {Graph(std::move(builder).finish()), shapes};
  const int64_t layout = choices.below(6);
  if (tail == 4) call.in_place = static_cast<int>(shapes.size()) - 1;
  for (const Dims& each : shapes) {
    const bool is_last = call.inputs.size() + 1 == shapes.size();
    call.inputs.push_back(pooling_arrangement(choices, each, channel_axis,
                                              each.size() == shape.size() ? layout : 0,
                                              is_last && tail == 4));
  }
  for (size_t i = 0; i < results.size(); ++i)
    call.outputs.push_back(pooling_arrangement(choices, result_shape, channel_axis, layout, true));
  call.machine = draw_machine(choices, 3);
  call.data_seed = choices.details().below(1 << 30);
  call.forces_schedules = false;
  return call;
}

}  // namespace tiledag::test
