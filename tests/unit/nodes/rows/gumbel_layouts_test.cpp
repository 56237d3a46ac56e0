// gumbel_softmax on random shapes and layouts, against its definition in f64.

#include <tiledag/tiledag.h>

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include <tiledag/runtime/call/kernel_state.h>

#include "arrays.h"
#include "support/cases/machines.h"
#include "support/philox.h"

namespace tiledag::test {
namespace {

struct GumbelCase {
  GumbelCase(int number, Choices& choices)
      : dtype(kFloatDTypes[number % 4]),
        hard(choices.one_in(2)),
        returns_soft(!hard || choices.one_in(2)),
        gives_noise(choices.one_in(4)),
        is_fused(choices.one_in(3)),
        machine(draw_machine(choices, 3)),
        tau(static_cast<double>(choices.among({1, 2, 7})) / 2),
        seed(choices.below(INT64_MAX)),
        offset(choices.among<int64_t>({0, 0, 1, 2, 3, (int64_t{1} << 34) - 50})) {
    do {
      shape = {};
      for (int64_t rank = 1 + choices.below(4); rank > 0; --rank)
        shape.push_back(choices.among({1, 2, 3, 4, 5, 8, 12, 33, 64, 70, 264, 301, 1100}));
    } while (detail::element_count(shape) > 12'000);
    axis = choices.below(std::ssize(shape));
  }

  DType dtype;
  Dims shape;
  int64_t axis;
  bool hard;
  bool returns_soft;
  bool gives_noise;
  /// A bias is added before the node, and its first result is added to a tensor in place.
  bool is_fused;
  MachineSize machine;
  double tau;
  uint64_t seed;
  uint64_t offset;
};

Kernel kernel_for(const GumbelCase& c, Device device) {
  const Kernel kernel = fuse([c](Value x, Value bias, Value noise, Value before, Value tau,
                                 Value seed, Value offset) {
    const Value logits = c.is_fused ? x + bias : x;
    const Results<Value> y =
        c.gives_noise ? ops::gumbel_softmax(logits, tau, c.hard, c.axis, 0, 0, noise, true)
                      : ops::gumbel_softmax(logits, tau, c.hard, c.axis, seed, offset, {}, true);
    std::vector<Value> results = {c.is_fused ? y[0] * 2 + before : y[0]};
    if (c.returns_soft) results.push_back(y[1]);
    return results;
  });
  return on_machine(kernel, device, c.machine);
}

/// The soft rows and the hard ones. Where two scores are too close for f32 to order, hard is -1.
std::pair<Doubles, Doubles> defined_rows(const GumbelCase& c, const Doubles& scores) {
  const int64_t length = c.shape[c.axis];
  const int64_t stride = detail::row_major_strides(c.shape)[c.axis];
  Doubles soft(scores.size(), NAN);
  Doubles hard = soft;
  for (int64_t first = 0; first < std::ssize(scores); ++first) {
    if (first / stride % length != 0) continue;
    Doubles row;
    for (int64_t i = 0; i < length; ++i) row.push_back(scores[first + i * stride]);
    const auto peak = std::ranges::max_element(row);
    double total = 0;
    for (const double score : row) total += std::exp((score - *peak) / c.tau);
    const bool is_close = std::ranges::any_of(
        row, [&](double score) { return score != *peak && *peak - score < 1e-5; });
    for (int64_t i = 0; i < length && !std::isnan(total); ++i) {
      soft[first + i * stride] = std::exp((row[i] - *peak) / c.tau) / total;
      hard[first + i * stride] = is_close ? -1 : i == peak - row.begin() ? 1 : 0;
    }
  }
  return {soft, hard};
}

void expect_rows(const Doubles& actual, const Doubles& expected, DType dtype, bool has_f32_noise) {
  // Scores of up to 16 are rounded in f32, and a tau of 0.5 doubles that error.
  const double computed = dtype == DType::f64 && !has_f32_noise ? 1e-13 : 1e-5;
  const double rounding = std::ldexp(1, -detail::format_of(dtype).mantissa_bits - 1);
  const double least = dtype == DType::f16 ? 0x1p-25 : 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (expected[i] == -1 || (std::isnan(expected[i]) && std::isnan(actual[i]))) continue;
    ASSERT_NEAR(actual[i], expected[i], expected[i] * (computed + rounding) + least) << "at " << i;
  }
}

void check_gumbel_case(int number, Device device) {
  Choices choices = test_choices(number);
  const GumbelCase c(number, choices);
  const int64_t count = detail::element_count(c.shape);
  const int64_t length = c.shape[c.axis];
  const int64_t last = c.shape[c.shape.size() - 1];
  const Doubles x = rounded_to(c.dtype, random_values(choices, count, length, choices.one_in(2)));
  const Doubles bias = rounded_to(c.dtype, random_values(choices, last, length, false));
  const Doubles noise = rounded_to(c.dtype, random_values(choices, count, length, false));
  const auto place = [&](const Doubles& values, const Dims& shape) {
    return placed_anyhow(choices, elements_of(values, c.dtype, shape), device);
  };
  const GuardedTensor inputs[] = {place(x, c.shape), place(bias, {last}), place(noise, c.shape)};
  const GuardedTensor y = place(Doubles(count, 1), c.shape);
  const GuardedTensor soft = place(Doubles(count, 1), c.shape);
  SCOPED_TRACE(
      fmt::format("case {}: {} strides {} into {}, axis {}, hard {} noise {} fused {} machine {}",
                  number, detail::describe_tensor(c.dtype, c.shape),
                  to_string(inputs[0].tensor().strides()), to_string(y.tensor().strides()), c.axis,
                  c.hard, c.gives_noise, c.is_fused, static_cast<int>(c.machine)));
  std::vector<Tensor> outputs = {y.tensor()};
  if (c.returns_soft) outputs.push_back(soft.tensor());
  kernel_for(c, device).into(
      outputs, {inputs[0].tensor(), inputs[1].tensor(), inputs[2].tensor(), y.tensor()},
      {c.tau, c.seed, c.offset});

  Doubles scores(count);
  for (int64_t i = 0; i < count; ++i) {
    const double u = stream_uniform(c.seed, c.offset + i);
    scores[i] = x[i] + (c.is_fused ? bias[i % last] : 0) +
                (c.gives_noise ? noise[i] : -std::log(-std::log(u)));
  }
  const auto [expected_soft, expected_hard] = defined_rows(c, scores);
  Doubles expected = c.hard ? expected_hard : expected_soft;
  for (double& each : expected) each = c.is_fused && each != -1 ? each * 2 + 1 : each;
  expect_rows(doubles_of(y.read()), expected, c.dtype, !c.gives_noise);
  if (c.returns_soft) expect_rows(doubles_of(soft.read()), expected_soft, c.dtype, !c.gives_noise);
  EXPECT_TRUE(y.gaps_are_intact() && soft.gaps_are_intact());
}

class GumbelLayouts : public OnEachDevice {};
TILEDAG_ON_EACH_DEVICE(GumbelLayouts);

TEST_P(GumbelLayouts, AgreeWithTheDefinition) {
  for (int number = 0; number < case_count(device() == Device::cpu() ? 40 : 8); ++number)
    check_gumbel_case(number, device());
}

}  // namespace
}  // namespace tiledag::test
