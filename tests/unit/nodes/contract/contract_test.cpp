// Results of several shapes, updates in place, many operands and formulas, on each back end. Every
// graph goes through a file's text first.

#include <support/cases/random_case.h>
#include <support/devices.h>
#include <support/sample.h>

#include <tiledag/dag/formulas/value_access.h>
#include <tiledag/runtime/call/plan_report.h>
#include <tiledag/tiledag.h>

#include "example_nodes.h"

namespace tiledag::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Pair;
using Values = std::vector<Value>;
using Formula = std::function<Values(const Values&)>;

/// An input of rank 1 is an i64 index, and any other is f32.
Graph traced(const Formula& formula, const std::vector<Dims>& shapes) {
  detail::Builder builder("example");
  Values inputs;
  for (const Dims& shape : shapes)
    inputs.push_back(value_of(builder, builder.input(shape.size() == 1 ? DType::i64 : DType::f32)));
  for (const Value& output : formula(inputs)) builder.output(rounded_node(builder, output));
  return through_a_file(Graph(std::move(builder).finish()));
}

class NodeContract : public OnEachDevice {
 protected:
  static Kernel kernel_of(const Formula& formula, const std::vector<Dims>& shapes) {
    return Kernel(traced(formula, shapes));
  }
  static Kernel gradient(const Kernel& kernel, const std::vector<Tensor>& inputs) {
    return Kernel(through_a_file(gradient_of(kernel.graph(inputs))));
  }

  /// The steps of a call that has the interpreter's bits. Its first output may be an input.
  static std::vector<Plan::Step> steps_of(const Formula& formula, const std::vector<Dims>& shapes,
                                          int in_place = -1) {
    Case call = {.graph = traced(formula, shapes), .shapes = shapes, .in_place = in_place};
    call.has_small_integers = true;
    for (const Dims& shape : shapes) call.inputs.push_back({detail::row_major_strides(shape)});
    return checked_steps(call);
  }

  static std::vector<Plan::Step> checked_steps(const Case& call) {
    const Kernel kernel(call.graph);
    std::vector<Plan::Step> steps;
    const auto plan = [&](const detail::CallSpec& spec) {
      steps = report_plan(kernel.state(), spec, detail::backend_for({}, device())).steps;
    };
    EXPECT_EQ(check_kernel(call, kernel, device(), plan), "") << describe_case(call);
    return steps;
  }

  static std::vector<float> floats(const Tensor& of) { return values_of<float>(of); }
};
TILEDAG_ON_EACH_DEVICE(NodeContract);

// Results of several shapes.

TEST_P(NodeContract, EachShapeOfResultHasItsOwnFusedStores) {
  const Formula formula = [](const Values& x) -> Values {
    const auto [states, last] = scan(x[0] * 2);
    return {states + x[0], last * x[1], -last};
  };
  const std::vector<Tensor> y = kernel_of(formula, {{2, 3}, {2, 1}})(
      {tensor<float>({1, 2, 3, 4, 5, 6}, {2, 3}), tensor<float>({10, 100}, {2, 1})});
  EXPECT_THAT(floats(y[0]), ElementsAre(3, 8, 15, 12, 23, 36));
  EXPECT_THAT(floats(y[1]), ElementsAre(120, 3000));
  EXPECT_EQ(y[2].shape(), Dims({2, 1}));

  const auto steps = steps_of(formula, {{37, 5}, {37, 1}});
  ASSERT_EQ(steps.size(), 1);
  EXPECT_THAT(steps[0].details,
              IsSupersetOf({Pair("loads of x", "f32 in0; 1 fused operation"),
                            Pair("stores of states", "f32 out0, with f32 in0; 1 fused operation"),
                            Pair("stores of last",
                                 "f32 out1, f32 out2, with f32 in1; 2 fused operations")}));
}

TEST_P(NodeContract, AFormulaOfTwoSlotsTakesAStepOfItsOwn) {
  const Formula formula = [](const Values& x) -> Values {
    const auto [states, last] = scan(x[0]);
    return {states - last};
  };
  EXPECT_EQ(steps_of(formula, {{4, 5}}).size(), 2);
  EXPECT_EQ(steps_of(formula, {{4, 1}}).size(), 2);  // the shapes are equal only by chance
}

TEST_P(NodeContract, AResultMayBeUnusedOrEmpty) {
  const auto steps = steps_of([](const Values& x) { return Values{scan(x[0])[1]}; }, {{4, 5}});
  EXPECT_THAT(steps.at(0).details, testing::Contains(Pair("stores of states", "nothing")));

  const Formula both = [](const Values& x) -> Values { return {scan(x[0])[0], scan(x[0])[1] + 1}; };
  const std::vector<Tensor> y = kernel_of(both, {{2, 0}})({tensor<float>({}, {2, 0})});
  EXPECT_EQ(y[0].shape(), Dims({2, 0}));
  EXPECT_THAT(floats(y[1]), ElementsAre(1, 1));
  EXPECT_EQ(steps_of(both, {{0, 3}}).size(), 0);
}

TEST_P(NodeContract, OneSlotDoesNotOverwriteWhatAnotherReads) {
  const Formula formula = [](const Values& x) -> Values {
    const auto [states, last] = scan(x[0]);
    return {states + x[1], last * x[1]};
  };
  EXPECT_EQ(steps_of(formula, {{6, 1}, {6, 1}}, /*in_place=*/1).size(), 2);
}

TEST_P(NodeContract, EachResultHasItsGradient) {
  const Tensor x = tensor<float>({1, 2, 3}, {1, 3});
  const Kernel forward =
      kernel_of([](const Values& a) -> Values { return {scan(a[0])[0], scan(a[0])[1]}; }, {{1, 3}});
  const Tensor dx = gradient(
      forward, {x})({tensor<float>({1, 10, 100}, {1, 3}), tensor<float>({1000}, {1, 1}), x})[0];
  EXPECT_THAT(floats(dx), ElementsAre(1111, 1110, 1100));
}

// Updates in place.

const std::vector<Dims> kScatterShapes = {{7, 3}, {20}, {20, 3}};
Value scattered(const Values& x) { return scatter(x[0], x[1], x[2])[0]; }

TEST_P(NodeContract, AnUpdateLeavesItsOperandUnlessThatIsTheOutput) {
  const Kernel kernel = kernel_of(
      [](const Values& x) -> Values {
        const auto [table, count] = scatter(x[0], x[1], x[2] * 10);
        return {table, count + 100};
      },
      kScatterShapes);
  const Tensor table = tensor<float>({1, 2, 3, 4, 5, 6}, {3, 2});
  const std::vector<Tensor> inputs = {table, tensor<int64_t>({2, 7, 2}),
                                      tensor<float>({1, 2, 3, 4, 5, 6}, {3, 2})};
  const std::vector<Tensor> y = kernel(inputs);
  EXPECT_THAT(floats(y[0]), ElementsAre(1, 2, 3, 4, 65, 86));
  EXPECT_THAT(values_of<int64_t>(y[1]), ElementsAre(102));
  EXPECT_THAT(floats(table), ElementsAre(1, 2, 3, 4, 5, 6));
  kernel.into({table, y[1]}, inputs);
  EXPECT_THAT(floats(table), ElementsAre(1, 2, 3, 4, 65, 86));
}

TEST_P(NodeContract, NothingIsCopiedWhereTheOutputIsTheOperand) {
  const Formula once = [](const Values& x) { return Values{scattered(x)}; };
  const auto steps = steps_of(once, kScatterShapes, 0);
  ASSERT_EQ(steps.size(), 1);
  EXPECT_THAT(steps[0].details,
              IsSupersetOf({Pair("updates table", "f32 out0"), Pair("bytes moved", "400")}));
  EXPECT_EQ(steps_of(once, kScatterShapes).size(), 2);

  const Formula twice = [](const Values& x) -> Values {
    return {scatter(scattered(x), x[1] + 1, -x[2])[0]};
  };
  EXPECT_EQ(steps_of(twice, kScatterShapes, 0).size(), 2);
  EXPECT_EQ(steps_of(twice, kScatterShapes).size(), 3);

  // The old values may be read before, by a node too, and the new ones after.
  const Formula around = [](const Values& x) -> Values {
    const Value last = scan(x[0])[1];
    return {scattered(x), last, scattered(x) * 2};
  };
  EXPECT_EQ(steps_of(around, kScatterShapes, 0).size(), 3);
}

TEST_P(NodeContract, TheFormulaOfAnUpdatedOperandIsComputedIntoTheResult) {
  const Formula decayed = [](const Values& x) {
    return Values{scatter(x[0] * 0.5, x[1], x[2])[0]};
  };
  EXPECT_EQ(steps_of(decayed, kScatterShapes, 0).size(), 2);
  const Formula stored_by_a_node = [](const Values& x) -> Values {
    return {scatter(scan(x[0])[0] + 1, x[1], x[2])[0]};
  };
  EXPECT_EQ(steps_of(stored_by_a_node, kScatterShapes).size(), 2);
}

TEST_P(NodeContract, OldValuesThatAreReadLaterAreCopiedOnce) {
  const Formula change = [](const Values& x) -> Values {
    return {scattered(x), scattered(x) - x[0]};
  };
  EXPECT_EQ(steps_of(change, kScatterShapes, 0).size(), 3);
  const Formula into_itself = [](const Values& x) { return Values{scatter(x[0], x[1], x[0])[0]}; };
  EXPECT_EQ(steps_of(into_itself, {{7, 3}, {7}}, 0).size(), 2);
  // The output is another operand of the node.
  EXPECT_EQ(steps_of([](const Values& x) { return Values{scattered(x)}; }, {{7, 3}, {7}, {7, 3}}, 2)
                .size(),
            3);
}

TEST_P(NodeContract, UpdatesKeepTheirOrderInAGraphThatIsCutIntoSections) {
  if (device().is_cuda()) GTEST_SKIP() << "the cuts are the same on a GPU, and slow to compile";
  const Formula formula = [](const Values& x) -> Values {
    Value table = x[0];
    Value rows = x[2];
    for (int turn = 0; turn < 3; ++turn) {
      for (int i = 0; i < 60; ++i) rows = sin(rows + i);
      table = scatter(table, x[1], rows)[0];
    }
    return {table, table - x[0], rows};
  };
  EXPECT_GT(steps_of(formula, kScatterShapes, 0).size(), 5);
}

TEST(UpdateInPlace, HasAReport) {
  const Kernel kernel(traced([](const Values& x) { return Values{scattered(x)}; }, kScatterShapes));
  EXPECT_THAT(
      html_report(kernel, {{DType::f32, {7, 3}}, {DType::i64, {20}}, {DType::f32, {20, 3}}}),
      HasSubstr("updates table"));
}

TEST_P(NodeContract, AnUpdateMayBeUnusedOrEmpty) {
  const Formula counted = [](const Values& x) { return Values{scatter(x[0], x[1], x[2])[1]}; };
  EXPECT_EQ(steps_of(counted, kScatterShapes).size(), 2);
  const Formula both = [&](const Values& x) -> Values { return {scattered(x), counted(x)[0]}; };
  EXPECT_EQ(steps_of(both, {{7, 0}, {20}, {20, 0}}).size(), 1);
  EXPECT_EQ(steps_of(both, {{7, 3}, {0}, {0, 3}}).size(), 2);
}

TEST_P(NodeContract, AnUpdateHasAGradient) {
  const std::vector<Tensor> x = {tensor<float>({1, 2}, {2, 1}), tensor<int64_t>({1, 5, 1}),
                                 tensor<float>({3, 4, 5}, {3, 1})};
  const Kernel forward = kernel_of(
      [](const Values& a) { return Values{scattered(a) * scattered(a)}; }, kScatterShapes);
  const auto dx = gradient(forward, x)({tensor<float>({1, 1}, {2, 1}), x[0], x[1], x[2]});
  EXPECT_THAT(floats(dx[0]), ElementsAre(2, 20));
  EXPECT_THAT(floats(dx[1]), ElementsAre(20, 0, 20));
}

// Many operands.

TEST_P(NodeContract, ANodeTakesAsManyOperandsAsAGraph) {
  const Formula formula = [](Values x) -> Values {
    x.push_back(x[0] * x[1]);
    return {horner(x) + 1};
  };
  const auto steps = steps_of(formula, std::vector<Dims>(63, {3, 2}));
  ASSERT_EQ(steps.size(), 1);
  EXPECT_THAT(steps[0].details,
              IsSupersetOf({Pair("loads of part62", "f32 in62"),
                            Pair("loads of part63", "f32 in0, f32 in1; 1 fused operation")}));
  EXPECT_THAT(error_of([] {
                traced([](const Values& x) { return Values{horner(Values(65, x[0]))}; }, {{1, 1}});
              }),
              HasSubstr("example: horner: the node takes 1 to 64 operands, but was given 65"));
}

struct HornerOfEight {
  static Values results(std::span<const Value> parts) { return {horner(parts)}; }
  static constexpr detail::NodeSpec kNode =
      detail::hand_written_node<float>(&results, 8, 8, {DType::f32});
};

struct Bits {
  using A = Bind<Vec::CopyIn<float>, Placeholder::In0<float>>;
  using B = Bind<Vec::CopyIn<float>, Placeholder::In1<float>>;
  using Number = Bind<HornerOfEight, A, B, B, A, B, B, B, A>;
  using OpDag = DAGSch<Elems<Bind<Vec::CopyOut<float>, Placeholder::Out0<float>, Number>>>;
};

TEST_P(NodeContract, ADagTypesNodeTakesManyOperandsAndHasItsFormulasGradient) {
  const Tensor one = tensor<float>({1}, {1, 1});
  const Tensor zero = tensor<float>({0}, {1, 1});
  EXPECT_THAT(floats(compile<Bits::OpDag>()({one, zero})[0]), ElementsAre(0b10010001));
  const std::vector<Tensor> dx = compile<Grad<Bits::OpDag>>()({one, one, zero});
  EXPECT_THAT(floats(dx[0]), ElementsAre(0b10010001));
  EXPECT_THAT(floats(dx[1]), ElementsAre(0b01101110));
}

// Formulas.

TEST_P(NodeContract, ANodeWithNoKernelFusesAsItsFormula) {
  const Formula formula = [](const Values& x) {
    return Values{shares(x[0] + 1, Dims{1})[0] * 100};
  };
  const Kernel kernel = kernel_of(formula, {{1, 2}});
  const Tensor x = tensor<float>({0, 0, 0, 0, 1, -1, -1, -1}, {2, 4});
  EXPECT_THAT(floats(kernel({x})[0]), ElementsAre(25, 25, 25, 25, 100, 0, 0, 0));
  EXPECT_THAT(kernel.graph({x}).text(), HasSubstr("node shares.shares"));
  const auto steps = steps_of(formula, {{5, 64}});
  ASSERT_EQ(steps.size(), 1);
  EXPECT_THAT(steps[0].schedule, HasSubstr("reduce"));
}

TEST_P(NodeContract, AFormulaAndItsGradientsTakeAttributesFromTheCall) {
  const Kernel total =
      kernel_of([](const Values& x) { return Values{shares(x[0], std::nullopt)[1]}; }, {{2, 2}});
  const Tensor x = tensor<float>({1, 2, 3, 4}, {2, 2});
  const CallOptions down = {.attributes = {{"axis", 0}}};
  EXPECT_THAT(floats(total({x})[0]), ElementsAre(5, 25));
  EXPECT_THAT(floats(total({x}, {}, down)[0]), ElementsAre(10, 20));
  EXPECT_THAT(error_of([&] { total({x}, {}, {.attributes = {{"axis", 2}}}); }),
              HasSubstr("example: shares: axis 2 is out of range for a tensor of rank 2"));

  // dx is 2 * g * x, whose own gradients for h are 2 * sum(h * x) and 2 * g * h.
  const Tensor g = tensor<float>({1, 10});
  const Kernel first = gradient(total, {x});
  EXPECT_THAT(floats(first({g, x}, {}, down)[0]), ElementsAre(2, 40, 6, 80));
  const Tensor h = tensor<float>({1, 0, 1, 2}, {2, 2});
  const std::vector<Tensor> second = gradient(first, {g, x})({h, g, x}, {}, down);
  EXPECT_THAT(floats(second[0]), ElementsAre(8, 16));
  EXPECT_THAT(floats(second[1]), ElementsAre(2, 0, 2, 40));
}

TEST(FormulaNode, TheReportTiesItsCodeToTheWrittenNode) {
  const Kernel kernel(
      traced([](const Values& x) { return Values{shares(x[0], Dims{1})[0]}; }, {{4, 8}}));
  EXPECT_THAT(html_report(kernel, {{DType::f32, {4, 8}}}),
              HasSubstr("shares.shares f32<td>rewritten as mul, reduce_sum, div"));
}

TEST(FormulaNode, ItsGradientInAFileIsChecked) {
  const std::string text =
      gradient_of(
          traced([](const Values& x) { return Values{shares(x[0], Dims{1})[0]}; }, {{4, 8}}))
          .text();
  for (const char* of :
       {"of=[]", "of=[0]", "of=[2,0]", "of=[0,1]", "of=[0,-1]", "of=[0,0,0]", ""}) {
    std::string damaged = text;
    damaged.replace(text.find("of=[0,0]"), 8, of);
    EXPECT_THAT(error_of([&] { read_example(damaged); }),
                HasSubstr("shares_vjp: of must name a result and operands"))
        << of;
  }
}

// All of it together, in any layout, and in place or not.

Values random_formula(Choices& choices, const Values& x, bool may_lack_kernels) {
  Values tables = {x[0], x[1]};
  const auto table = [&] {
    return tables[choices.one_in(2) ? tables.size() - 1 : choices.below(std::ssize(tables))];
  };
  Values others;
  for (int64_t left = choices.between(1, 5); left > 0; --left) {
    const Kernels kernels = may_lack_kernels && choices.one_in(4) ? Kernels::none : Kernels::own;
    const Value a = table();
    const Value b = table();
    switch (choices.below(7)) {
      case 0: tables.push_back(a - b); break;
      case 1: tables.push_back(a + amax(b, {choices.below(2)}, true)); break;
      case 2: tables.push_back(horner(Values{a, x[1], b, -a}, kernels)); break;
      case 3: {
        const auto [states, last] = scan(a, kernels);
        tables.push_back(choices.among({states, states + b, b - last}));
        others.push_back(last + 1);
        break;
      }
      default: {
        const auto [updated, count] =
            scatter(a, abs(x[2]) - left, choices.one_in(2) ? x[1] : b, kernels);
        tables.push_back(choices.one_in(6) ? b + count : updated);
        others.push_back(count * 2);
      }
    }
  }
  Values outputs = {tables.back()};
  while (choices.one_in(2)) outputs.push_back(table());
  if (!others.empty() && choices.one_in(2)) outputs.push_back(others.back());
  return outputs;
}

TEST_P(NodeContract, RandomGraphsHaveTheInterpretersBits) {
  for (int i = 0; i < case_count(device().is_cuda() ? 8 : 60) && !HasFailure(); ++i) {
    Choices choices = test_choices(i);
    const Dims shape = {choices.among({6, 6, 1}), choices.among({5, 5, 1, 40})};
    const std::vector<Dims> shapes = {shape, shape, {shape[0]}};
    const Formula formula = [&](const Values& x) {
      return random_formula(choices, x, !device().is_cuda());
    };
    Case call = {.graph = traced(formula, shapes), .shapes = shapes};
    call.in_place = choices.among({0, 0, 1, -1});
    call.has_small_integers = true;
    call.data_seed = i;
    for (const Dims& each : shapes)
      call.inputs.push_back(random_arrangement(choices, each, true, false));
    call.outputs = {random_arrangement(choices, shape, true, false)};
    checked_steps(call);
  }
}

}  // namespace
}  // namespace tiledag::test
