#include <algorithm>
#include <cmath>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <tiledag/dag/interpreter/evaluate.h>

#include "machines.h"

namespace tiledag::test {
namespace {

using namespace detail;

bool accepts(TypeRule rule, DType dtype) {
  switch (rule) {
    case TypeRule::any:
    case TypeRule::compare: return true;
    case TypeRule::number: return dtype != DType::boolean;
    case TypeRule::floating: return is_float(dtype);
    case TypeRule::integer: return is_integer(dtype);
    case TypeRule::bitwise: return !is_float(dtype);
    default: return false;
  }
}

/// Every elementwise primitive that takes the dtype, in every mode, on three inputs.
FlatGraph every_primitive(DType dtype, bool with_math) {
  Builder builder("primitives");
  const NodeId inputs[] = {builder.input(dtype), builder.input(dtype), builder.input(dtype)};
  for (const Primitive& row : primitives()) {
    if (row.shape_rule != ShapeRule::elementwise || !accepts(row.type_rule, dtype)) continue;
    if (!with_math && !has_exact_evaluation({.op = row.op, .dtype = dtype})) continue;
    Args operands;
    for (int i = 0; i < row.arity; ++i) operands.push_back(inputs[i]);
    const int modes = std::max(1, static_cast<int>(mode_names(row.mode_kind).size()));
    for (int mode = 0; mode < modes; ++mode) {
      builder.output(builder.apply(row.op, operands, mode), fmt::format("{}_{}", row.name, mode));
    }
  }
  return std::move(builder).finish();
}

FlatGraph every_cast(DType from) {
  Builder builder("casts");
  const NodeId x = builder.input(from);
  for (const DTypeInfo& to : kDTypes) {
    for (int mode = Round::RINT; mode <= Round::ODD; ++mode) {
      builder.output(builder.cast(x, to.dtype, static_cast<Round::Mode>(mode)));
    }
  }
  return std::move(builder).finish();
}

bool is_machine_cast(DType from, DType to, int mode, NativeOps native) {
  const auto is_wide = [](DType dtype) { return bits_of(dtype) >= 32; };
  if (is_wide(from) && is_wide(to)) {
    return is_float(to) ? mode == Round::RINT : is_float(from) && mode == Round::TRUNC;
  }
  if (from == DType::f16 && to == DType::f32) return native.f16_conversions;
  return from == DType::f32 && mode == Round::RINT &&
         ((to == DType::f16 && native.f16_conversions) ||
          (to == DType::bf16 && native.round_to_bf16) ||
          (to == DType::f8e4m3 && native.round_to_e4m3));
}

/// The rules of lower.h that can be seen in a node.
bool is_machine_node(const FlatGraph& graph, const Node& node, NativeOps native) {
  if (node.args.size() == 0 || node.op == Op::select || node.op == Op::bitcast) return true;
  const DType operand = graph[node.args[0]].dtype;
  if (node.op == Op::cast) return is_machine_cast(operand, node.dtype, node.mode, native);
  if (is_narrow_float(operand)) return false;
  if (operand == DType::boolean) return node.op >= Op::bit_not && node.op <= Op::bit_xor;
  switch (node.op) {
    case Op::round: return node.mode != Round::ROUND && node.mode != Round::ODD;
    case Op::min:
    case Op::max:
      return is_integer(operand) ||
             (operand == DType::f32 ? native.f32_min_max : native.f64_min_max);
    case Op::rem: return operand != DType::f32;
    case Op::erfinv:
    case Op::sigmoid:
    case Op::rsqrt: return false;
    default: return !is_math(node.op) || operand == DType::f64;
  }
}

TEST(Lowering, LeavesOnlyWhatAMachineDoes) {
  for (const NativeOps native : {NativeOps{}, NativeOps{.f16_conversions = true}, kAllNative}) {
    for (const DTypeInfo& row : kDTypes) {
      for (const FlatGraph& graph : {every_primitive(row.dtype, true), every_cast(row.dtype)}) {
        const FlatGraph lowered = lower(graph, native);
        for (const Node& node : lowered.nodes) {
          ASSERT_TRUE(is_machine_node(lowered, node, native))
              << primitive(node.op).name << " is left, in the " << graph.name << " of " << row.name;
        }
      }
    }
  }
}

TEST(Lowering, NoDivisionOrShiftSeesAnOperandThatMayTrap) {
  for (const DTypeInfo& row : kDTypes) {
    if (!is_integer(row.dtype)) continue;
    FlatGraph graph = lower(every_primitive(row.dtype, false), {});
    std::vector<Op> guarded;
    graph.outputs.clear();
    for (const Node& node : graph.nodes) {
      if (node.op != Op::div && node.op != Op::rem && node.op != Op::shl && node.op != Op::shr)
        continue;
      guarded.push_back(node.op);
      graph.outputs.push_back({"last_operand", node.args[1]});
    }
    ASSERT_EQ(guarded.size(), 4U);
    const Bits edges = edge_elements(row.dtype);
    const Columns operands = interpreted(graph, {edges, edges, edges});
    for (size_t k = 0; k < guarded.size(); ++k) {
      for (const uint64_t bits : operands[k]) {
        const long double value = real_value(bits, row.dtype);
        const bool divides = guarded[k] == Op::div || guarded[k] == Op::rem;
        EXPECT_TRUE(divides ? value != 0 && value != -1 : value >= 0 && value < 8 * row.size)
            << primitive(guarded[k]).name << " of " << row.name << " sees " << value;
      }
    }
  }
}

TEST(Lowering, MaxWithAConstantIsOneCompareAndOneSelect) {
  Builder builder("relu");
  builder.output(
      builder.apply(Op::max, {builder.input(DType::f32), builder.constant(DType::f32, 0)}));
  std::vector<Op> ops;
  for (const Node& node : lower(std::move(builder).finish(), {}).nodes) ops.push_back(node.op);
  EXPECT_THAT(ops, testing::ElementsAre(Op::input, Op::constant, Op::compare, Op::select));
}

class Arithmetic : public OnEachMachine {};
TILEDAG_ON_EACH_MACHINE(Arithmetic);

TEST_P(Arithmetic, EqualsTheInterpreter) {
  for (const DTypeInfo& row : kDTypes) {
    Columns inputs = edge_pairs_then_random(row.dtype, is_quick() ? 5000 : 300);
    inputs.push_back(inputs[0]);
    std::ranges::rotate(inputs[2], inputs[2].begin() + 101);
    const FlatGraph graph = every_primitive(row.dtype, false);
    expect_same_outputs(graph, inputs, run(graph, inputs), interpreted(graph, inputs));
  }
}

TEST_P(Arithmetic, WithAConstantOperandEqualsTheInterpreter) {
  for (const DType dtype :
       {DType::f32, DType::f64, DType::bf16, DType::i8, DType::i32, DType::u64}) {
    const std::vector<Op> ops = is_float(dtype) ? std::vector{Op::min, Op::max}
                                                : std::vector{Op::div, Op::rem, Op::shl, Op::shr};
    const Bits constants = is_float(dtype) ? nearest_bits({0.0, -0.0, 1, -INFINITY, NAN}, dtype)
                                           : nearest_bits({0, 3, -1, 64, -1e30, 1e30}, dtype);
    Builder builder("constants");
    const NodeId x = builder.input(dtype);
    for (const Op op : ops) {
      for (const uint64_t bits : constants) {
        const NodeId constant = builder.constant_bits(dtype, bits);
        const std::string name = fmt::format("{}_{:x}", primitive(op).name, bits);
        builder.output(builder.apply(op, {x, constant}), name + "_right");
        builder.output(builder.apply(op, {constant, x}), name + "_left");
      }
    }
    const FlatGraph graph = std::move(builder).finish();
    const Columns inputs = {edge_elements(dtype)};
    expect_same_outputs(graph, inputs, run(graph, inputs), interpreted(graph, inputs));
  }
}

// Each product is a tie, which an addend that f32 or f64 would lose must break.
TEST_P(Arithmetic, NarrowFmaRoundsOnce) {
  const auto fma = [](DType dtype, long double a, long double b, long double c) {
    const Columns operands = {nearest_bits({a, a}, dtype), nearest_bits({b, b}, dtype),
                              nearest_bits({c, -c}, dtype)};
    const Bits sums = run(Op::fma, dtype, operands);
    return std::vector{real_value(sums[0], dtype), real_value(sums[1], dtype)};
  };
  EXPECT_THAT(fma(DType::f16, 3, 683, 0x1p-24), testing::ElementsAre(2050, 2048));
  EXPECT_THAT(fma(DType::bf16, 7, 37, 0x1p-120), testing::ElementsAre(260, 258));
  EXPECT_THAT(fma(DType::f8e5m2, 3, 3072, 0x1p-16), testing::ElementsAre(10240, 8192));
  EXPECT_THAT(fma(DType::bf16, 0x1p64, 0x1p64, 0x1p127), testing::ElementsAre(INFINITY, 0x1p127));
}

}  // namespace
}  // namespace tiledag::test
