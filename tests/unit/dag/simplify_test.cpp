#include <tiledag/dag/passes/simplify.h>

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include <tiledag/dag/formulas/exact_compare.h>
#include <tiledag/dag/formulas/value_access.h>
#include <tiledag/dag/interpreter/interpreter.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/passes/narrow_compare.h>
#include <tiledag/dag/text/graph_text.h>
#include <tiledag/tiledag.h>

#include "support/cases/random_case.h"
#include "support/cases/random_graph.h"

namespace tiledag::detail {
namespace {

using testing::ElementsAre;

/// The primitives that are left of a function of one f32.
std::vector<Op> left_of(const std::function<Value(Value)>& function) {
  Builder builder("test");
  builder.output(rounded_node(builder, function(value_of(builder, builder.input(DType::f32)))));
  std::vector<Op> left;
  for (const Node& node : simplify(std::move(builder).finish()).nodes) {
    if (node.args.size() > 0) left.push_back(node.op);
  }
  return left;
}

TEST(Simplify, KeepsAlgebraThatIsFalseForFloats) {
  EXPECT_THAT(left_of([](const Value& x) { return x + 0.0; }), ElementsAre(Op::add));
  EXPECT_THAT(left_of([](const Value& x) { return x * 0.0; }), ElementsAre(Op::mul));
  EXPECT_THAT(left_of([](const Value& x) { return (x + 1) - 1; }), ElementsAre(Op::add, Op::sub));
  EXPECT_THAT(left_of([](const Value& x) { return ~(x > 1); }),
              ElementsAre(Op::compare, Op::bit_not));
  EXPECT_THAT(left_of([](const Value& x) { return x / 3; }), ElementsAre(Op::div));
  EXPECT_THAT(left_of([](const Value& x) { return cast(cast(x, DType::bf16), DType::f32); }),
              ElementsAre(Op::cast, Op::cast));
}

TEST(Simplify, DropsWhatChangesNothing) {
  EXPECT_THAT(left_of([](const Value& x) { return -(-(x * 1 - 0.0)); }), ElementsAre());
  EXPECT_THAT(left_of([](const Value& x) { return cast(cast(x, DType::f64), DType::f32); }),
              ElementsAre());
  EXPECT_THAT(left_of([](const Value& x) { return x / 4; }), ElementsAre(Op::mul));
}

TEST(Simplify, ProvesTheCastsOfAnEightBitThresholdAway) {
  const FlatGraph graph = simplify(graph_of<ops::ThresholdGradV2D8BDag<int8_t>::OpDag>().flat());
  for (const Node& node : graph.nodes) {
    if (node.op != Op::cast) continue;
    EXPECT_EQ(graph[node.args[0]].op, Op::var) << print_graph(graph);
  }
  EXPECT_EQ(graph[graph.outputs[0].value].op, Op::select);
}

TEST(Simplify, NeverChangesARandomGraphsResult) {
  constexpr int64_t kCount = 64;
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    test::Choices choices = test::Choices::seeded(seed);
    const FlatGraph graph = test::random_graph(choices, 1, test::Reductions::none);
    std::mt19937_64 engine(seed);
    std::vector<Elements> inputs;
    for (const GraphInput& input : graph.inputs) {
      const int64_t count = input.kind == InputKind::packed ? kCount / 8 : kCount;
      Elements& elements =
          inputs.emplace_back(Elements{stored_dtype(input), {count}, std::vector<uint64_t>(count)});
      for (uint64_t& bits : elements.bits) bits = test::random_element(elements.dtype, engine);
    }
    std::vector<uint64_t> vars;
    vars.reserve(graph.vars.size());
    for (const GraphVar& var : graph.vars) vars.push_back(test::random_element(var.dtype, engine));

    const std::vector<Elements> before = interpret(graph, inputs, vars);
    const std::vector<Elements> after = interpret(simplify(graph), inputs, vars);
    for (size_t i = 0; i < before.size(); ++i) {
      ASSERT_EQ(test::first_difference(after[i], before[i]), "") << print_graph(graph);
    }
  }
}

TEST(NarrowCompare, OrdersEverySixteenBitFloatAsItsWidenedValue) {
  const float infinity = std::numeric_limits<float>::infinity();
  for (const DType dtype : {DType::f16, DType::bf16}) {
    Builder builder("compare");
    const NodeId wide = builder.cast(builder.input(dtype), DType::f32);
    const NodeId bound = builder.var(DType::f32);
    for (const Cmp::Mode relation : {Cmp::LT, Cmp::GT, Cmp::LE, Cmp::GE}) {
      builder.output(builder.apply(Op::compare, {wide, bound}, relation));
    }
    const FlatGraph narrow = compare_in_sixteen_bits(builder.graph());
    for (const Node& node : narrow.nodes) {
      EXPECT_FALSE(node.op == Op::cast && narrow[node.args[0]].op == Op::input);
    }
    std::vector<Elements> inputs = {{dtype, {1 << 16}, std::vector<uint64_t>(1 << 16)}};
    std::iota(inputs[0].bits.begin(), inputs[0].bits.end(), 0);

    for (const float b : {0.f, -0.f, 1.f, -1.f, 0.1f, -0.1f, 0x1p-149f, -0x1p-149f, 3.4e38f,
                          -3.4e38f, infinity, -infinity, NAN}) {
      const uint64_t vars[] = {std::bit_cast<uint32_t>(b)};
      const std::vector<Elements> results = interpret(narrow, inputs, vars);
      for (const uint64_t bits : inputs[0].bits) {
        const double a = to_double(bits, dtype);
        const bool expected[] = {a<b, a> b, a <= b, a >= b};
        for (size_t i = 0; i < results.size(); ++i) {
          if ((results[i].bits[bits] != 0) != expected[i]) FAIL() << a << ", " << b << ", " << i;
        }
      }
    }
  }
}

// A long double has at least 64 digits, so it holds both sides exactly.
long double exact_value(uint64_t bits, DType dtype) {
  if (is_float(dtype)) return to_double(bits, dtype);
  return is_signed(dtype) ? static_cast<long double>(sign_extend(bits, dtype))
                          : static_cast<long double>(bits);
}

TEST(ExactCompare, AgreesWithWideArithmeticForEveryPairOfDTypes) {
  constexpr int64_t kCount = 48;
  std::mt19937_64 engine(1);
  for (const DTypeInfo& left : kDTypes) {
    if (!is_integer(left.dtype)) continue;
    for (const DTypeInfo& right : kDTypes) {
      Builder builder("compare");
      const NodeId integer = builder.input(left.dtype);
      const NodeId number = builder.input(right.dtype);
      for (const Cmp::Mode relation : {Cmp::LT, Cmp::GT, Cmp::EQ, Cmp::LE, Cmp::GE, Cmp::NE}) {
        builder.output(compare_integer_with_number(builder, relation, integer, number));
      }
      std::vector<Elements> inputs = {{left.dtype, {kCount, 1}, {}}, {right.dtype, {kCount}, {}}};
      for (int64_t i = 0; i < kCount; ++i) {
        inputs[0].bits.push_back(test::random_element(left.dtype, engine));
        inputs[1].bits.push_back(i % 2 == 0 ? test::random_element(right.dtype, engine)
                                            : convert(inputs[0].bits[i], left.dtype, right.dtype));
      }
      const std::vector<Elements> results = interpret(builder.graph(), inputs);
      for (int64_t i = 0; i < kCount * kCount; ++i) {
        const long double a = exact_value(inputs[0].bits[i / kCount], left.dtype);
        const long double b = exact_value(inputs[1].bits[i % kCount], right.dtype);
        const bool expected[] = {a<b, a> b, a == b, a <= b, a >= b, a != b};
        for (size_t relation = 0; relation < results.size(); ++relation) {
          if ((results[relation].bits[i] != 0) == expected[relation]) continue;
          FAIL() << left.name << " " << a << ", " << right.name << " " << b << ", relation "
                 << relation;
        }
      }
    }
  }
}

}  // namespace
}  // namespace tiledag::detail
