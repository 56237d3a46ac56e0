// Every elementwise primitive and conversion, as CUDA, against the interpreter.

#include <random>

#include <fmt/core.h>

#include <tiledag/base/error.h>
#include <tiledag/dag/ir/builder.h>
#include <tiledag/dag/numbers/element.h>

#include "test_region.h"

namespace tiledag::detail::gpu_test {
namespace {

/// Every pair of a dtype's corner values and a few random ones.
std::vector<Elements> corner_pairs(DType dtype) {
  const uint64_t top_bit = all_ones(dtype) - all_ones(dtype) / 2;
  std::vector<uint64_t> values = {
      0, 1, top_bit, top_bit - 1, all_ones(dtype), lowest_bits(dtype), highest_bits(dtype)};
  for (const double number : {-1.0, 0.5, -2.5, 7.0, 32.0, 300.0, 0x1p31, -0x1p63}) {
    values.push_back(convert(Scalar(number), dtype));
  }
  std::mt19937_64 random(1);
  for (int i = 0; i < 5; ++i) values.push_back(random() & all_ones(dtype));

  std::vector<Elements> pairs(2, {dtype, {std::ssize(values) * std::ssize(values)}, {}});
  for (const uint64_t a : values) {
    for (const uint64_t b : values) {
      pairs[0].bits.push_back(a);
      pairs[1].bits.push_back(b);
    }
  }
  return pairs;
}

/// A graph of two inputs, with an output for each node that is well typed.
FlatGraph all_primitives(DType dtype) {
  Builder builder("primitives");
  const NodeId a = builder.input(dtype);
  const NodeId b = builder.input(dtype);
  const auto offer = [&](const Node& node) {
    try {
      builder.output(builder.add(node), fmt::format("{} {} mode {}", primitive(node.op).name,
                                                    name_of(node.dtype), node.mode));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): not defined for this dtype
    }
  };
  for (const Primitive& row : primitives()) {
    if (row.op < Op::neg || row.op > Op::compare) continue;
    const size_t modes = std::max<size_t>(1, mode_names(row.mode_kind).size());
    for (size_t mode = 0; mode < modes; ++mode) {
      offer({row.op, row.op == Op::compare ? DType::boolean : dtype,
             row.arity == 1   ? Args{a}
             : row.arity == 2 ? Args{a, b}
                              : Args{a, b, a},
             static_cast<uint8_t>(mode)});
    }
  }
  for (const DTypeInfo& to : kDTypes) {
    if (to.dtype == dtype) continue;
    offer({Op::cast, to.dtype, {a}, Round::RINT});
    offer({Op::wrap_cast, to.dtype, {a}});
    offer({Op::bitcast, to.dtype, {a}});
  }
  return std::move(builder).finish();
}

class GpuPrimitives : public testing::TestWithParam<DTypeInfo> {};

TEST_P(GpuPrimitives, GiveTheInterpretersBitsOnCornerValues) {
  SKIP_WITHOUT_NVRTC();
  const DType dtype = GetParam().dtype;
  const std::vector<Elements> inputs = corner_pairs(dtype);
  Region region;
  region.graph = all_primitives(dtype);
  region.extents = inputs[0].shape;
  region.operands.assign(2, {.dtype = dtype, .strides = {2}});
  for (const GraphOutput& output : region.graph.outputs) {
    region.operands.push_back(
        {.storage = Storage::output, .dtype = region.graph[output.value].dtype, .strides = {2}});
  }
  ASSERT_GT(region.graph.outputs.size(), 20);

  const std::vector<Elements> expected = interpret(region.graph, inputs);
  const std::vector<Elements> actual = simulate(region, inputs).outputs;
  for (size_t output = 0; output < expected.size(); ++output) {
    for (size_t i = 0; i < inputs[0].bits.size(); ++i) {
      const uint64_t right = expected[output].bits[i];
      const uint64_t given = actual[output].bits[i];
      const DType type = expected[output].dtype;
      if (is_nan_bits(right, type) && is_nan_bits(given, type)) continue;
      ASSERT_EQ(given, right) << region.graph.outputs[output].name << " of "
                              << format_element(inputs[0].bits[i], dtype) << " and "
                              << format_element(inputs[1].bits[i], dtype);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(DTypes, GpuPrimitives, testing::ValuesIn(kDTypes),
                         [](const auto& test) { return std::string(test.param.name); });

}  // namespace
}  // namespace tiledag::detail::gpu_test
