// A number has the same rules when it comes in a tensor.

#include <gmock/gmock.h>
#include <tiledag/tiledag.h>

#include <cmath>
#include <limits>

#include <tiledag/dag/formulas/value_access.h>
#include <tiledag/dag/interpreter/interpreter.h>
#include <tiledag/dag/ir/var_rules.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/text/graph_text.h>
#include <tiledag/runtime/cuda/cuda_streams.h>

#include "support/devices.h"

namespace tiledag {
namespace {

using detail::NumberSet;
using test::values_of;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

class Rules : public test::OnEachDevice {
 protected:
  template <class T>
  static Tensor single(T value) {
    return tensor<T>({value}, {});
  }
  static Tensor ones(const Dims& shape) {
    return tensor(std::vector<float>(detail::element_count(shape), 1), shape);
  }

  /// On a GPU it is a later call that raises the Error.
  static std::string refusal_of(const std::function<void()>& call) {
    if (!device().is_cuda()) return test::error_of(call);
    call();
    return test::error_of([] { detail::cuda_synchronize(device()); });
  }
};
TILEDAG_ON_EACH_DEVICE(Rules);

TEST_P(Rules, ABadStepWritesNothingAndTheNextCallWorks) {
  const Tensor p = ones({3000}), grad = ones({3000}), m = ones({3000}), v = ones({3000});
  EXPECT_THAT(refusal_of([&] { ops::adamw_step(p, grad, m, v, single<int64_t>(0)); }),
              HasSubstr("adamw_step: step must be 1 or more, but is 0"));
  for (const Tensor& kept : {p, m, v}) EXPECT_THAT(values_of<float>(kept), Each(1));

  const Tensor by_number = ones({3000});
  ops::adamw_step(by_number, grad, ones({3000}), ones({3000}), 2, 0.25);
  ops::adamw_step(p, grad, m, v, single<int64_t>(2), single(0.25f));
  EXPECT_EQ(values_of<float>(p), values_of<float>(by_number));
}

TEST_P(Rules, NoKernelOfTheCallWrites) {
  const Kernel kernel = fuse([](const Value& x, const Value& tau, const Value& limit) {
    return std::tuple(ops::gumbel_softmax(x, tau)[0], sum(ops::softshrink(x, limit), {0}));
  });
  const Tensor sample = ones({40, 70}), totals = ones({70});
  const auto refusal = [&](float tau, float limit) {
    return refusal_of(
        [&] { kernel.into({sample, totals}, {ones({40, 70}), single(tau), single(limit)}); });
  };
  EXPECT_THAT(refusal(INFINITY, 0), HasSubstr("gumbel_softmax: tau must be positive and finite"));
  EXPECT_THAT(refusal(1, -0.5), HasSubstr("softshrink: lambd must be 0 or more, but is -0.5"));
  EXPECT_THAT(values_of<float>(sample), Each(1));
  EXPECT_THAT(values_of<float>(totals), Each(1));
  EXPECT_EQ(refusal(1, 0.5), "");
  EXPECT_THAT(values_of<float>(totals), Each(20));
}

TEST_P(Rules, HoldWhereThereIsNothingToWrite) {
  const Tensor none = ones({0});
  EXPECT_THAT(refusal_of([&] { ops::softshrink(none, single(-1.0)); }), HasSubstr("but is -1"));
}

TEST_P(Rules, AreKeptByAFileAndByAGradient) {
  const Kernel kernel = fuse([](const Value& x, const Value& a) { return ops::celu(x, a - 1); });
  const Tensor x = ones({4}), bad = single(1.f);
  const Graph stored(detail::parse_graph(kernel.graph({x, bad}).text(), "celu.tdg"));
  const auto names_the_rule = HasSubstr("celu: alpha must be other than 0, but is 0");
  EXPECT_THAT(refusal_of([&] { Kernel{stored}({x, bad}); }), names_the_rule);
  EXPECT_THAT(refusal_of([&] { Kernel{gradient_of(stored)}({x, x, bad}); }), names_the_rule);
  EXPECT_THAT(values_of<float>(Kernel{stored}({x, single(2.f)})[0]), Each(1));
}

TEST_P(Rules, ATensorWithAxesIsNoNumber) {
  EXPECT_THAT(values_of<int32_t>(ops::pow(tensor<int32_t>({2, 2}), tensor<int32_t>({-1, 3}))),
              ElementsAre(0, 8));
  EXPECT_THAT(test::error_of([] { ops::softshrink(ones({2}), ones({2})); }),
              HasSubstr("lambd must be a number, but is a tensor of f32"));
}

// NumberSet compares in long double, which holds every value exactly.
TEST(RuleCheck, AgreesWithTheNumberSetInEveryDType) {
  using Kind = NumberSet::Kind;
  const std::vector<Scalar> numbers = {
      0,      -0.0,   1,        -1,       0.5,       0.1,       -128,       255.5,
      65504,  1e-320, 1e30,     -1e30,    INT64_MAX, INT64_MIN, UINT64_MAX, (int64_t{1} << 53) + 1,
      0x1p53, 0x1p63, INFINITY, -INFINITY};
  for (const detail::DTypeInfo& row : detail::kDTypes) {
    std::vector<uint64_t> values = {detail::convert(Scalar(NAN), row.dtype)};
    for (const Scalar number : numbers) values.push_back(detail::convert(number, row.dtype));
    for (size_t i = 0; i < 3 * numbers.size(); ++i) {
      const NumberSet set = {numbers[i % numbers.size()], numbers[i * 7 / 3 % numbers.size()],
                             static_cast<Kind>(i / numbers.size())};
      detail::Builder builder("rule");
      builder.output(builder.input(row.dtype));
      builder.graph().rules.push_back({0, {set, "it must be in the set"}});
      const detail::FlatGraph check = rule_check_graph(std::move(builder).finish());
      for (const uint64_t bits : values) {
        const std::vector<detail::Elements> input = {{row.dtype, {}, {bits}}};
        EXPECT_EQ(detail::interpret(check, input)[0].bits[0] != 0,
                  set(detail::to_scalar(bits, row.dtype)))
            << detail::format_element(bits, row.dtype) << " as " << name_of(row.dtype) << ", set "
            << i;
      }
    }
  }
}

TEST(ComputedNumbers, HaveTheRulesOfArguments) {
  const Kernel kernel = fuse([](Value x, Value n) { return ops::clamp(x, {}, n * 2); });
  const Tensor x = test::tensor_of<int8_t>({1, 100}, {2});
  EXPECT_THAT(test::values_of<int8_t>(kernel({x}, {20})[0]), testing::ElementsAre(1, 40));
  EXPECT_THAT(test::error_of([&] { kernel({x}, {129}); }), testing::HasSubstr("but is 258"));
}

}  // namespace
}  // namespace tiledag
