// Softmax and logsumexp of groups that do not fit in registers, against long double.

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <random>

#include <tiledag/build_config.h>
#include <tiledag/dag/formulas/value_access.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/passes/simplify.h>
#include <tiledag/tiledag.h>

#include "support/devices.h"
#include "test_region.h"

namespace tiledag::detail::gpu_test {
namespace {

using testing::HasSubstr;
using testing::Not;
using Logits = std::vector<double>;
using enum DType;

/// Ordinary rows, then those that a running maximum could get wrong.
std::vector<Logits> hard_rows(int64_t length, DType dtype) {
  std::mt19937 random(2);
  std::normal_distribution<double> noise(0, 3);
  const auto row = [&](const std::function<double(int64_t)>& element) {
    Logits logits(length);
    for (int64_t i = 0; i < length; ++i) logits[i] = to_double(convert(element(i), dtype), dtype);
    return logits;
  };
  const auto all_but = [&](int64_t place, double value, double others, double spread) {
    return row([&](int64_t i) { return i == place ? value : others + spread * noise(random); });
  };
  const auto share = [&](int64_t i) {
    return static_cast<double>(i) / static_cast<double>(length);
  };
  return {row([&](int64_t) { return noise(random); }),
          row([&](int64_t) { return 60'000 + noise(random); }),
          row([&](int64_t) { return noise(random) - 1e6; }),
          row([&](int64_t i) { return share(i) / 100; }),
          row([&](int64_t i) { return 300 * share(i); }),
          row([&](int64_t i) { return share(i) < 0.9 ? -INFINITY : noise(random); }),
          row([&](int64_t i) { return share(i) > 0.1 ? -1e9 : noise(random); }),
          row([&](int64_t i) { return i % 1000 == 0 ? 0 : -40; }),
          all_but(length - 1, 0, -30, 0),
          all_but(0, 0, -80, 0),
          all_but(length / 2, 7.3, -INFINITY, 0),
          all_but(0, 2.5, 2.5, 0),
          all_but(0, -INFINITY, -INFINITY, 0),
          all_but(length / 3, 1e30, 0, 1),
          all_but(length / 3, INFINITY, 0, 1),
          all_but(length - 2, NAN, 0, 1),
          all_but(length / 2, NAN, -INFINITY, 0)};
}

enum class Normaliser : uint8_t { softmax, log_softmax, logsumexp };

/// Each result of a row, and how far off it may be, in units of the dtype's rounding.
std::vector<std::pair<long double, long double>> exact_results(Normaliser kind, const Logits& row) {
  double peak = -INFINITY;
  for (const double x : row) peak = std::isnan(x) || x > peak ? x : peak;
  if (kind == Normaliser::logsumexp && !std::isfinite(peak)) return {{peak, 0}};
  const auto first_peak = std::ranges::find(row, peak);
  long double rest = std::isfinite(peak) ? 0 : NAN;
  for (auto x = row.begin(); x != row.end(); ++x) {
    if (x != first_peak) rest += std::exp(static_cast<long double>(*x) - peak);
  }
  const long double log_total = std::log1p(rest);
  if (kind == Normaliser::logsumexp) return {{peak + log_total, 8 * (std::abs(peak) + log_total)}};
  std::vector<std::pair<long double, long double>> results;
  for (const double x : row) {
    // The formula itself rounds x - peak.
    const long double gap = static_cast<long double>(x) - peak;
    const long double share = std::exp(gap) / (1 + rest);
    results.push_back(kind == Normaliser::softmax
                          ? std::pair(share, share == 0 ? 0 : share * (8 - gap / 2))
                          : std::pair(gap - log_total, 8 * (log_total - gap)));
  }
  return results;
}

struct RowCase {
  Normaliser kind;
  DType dtype;
  int64_t length;
  bool is_outer = false;
  double rounding = FLT_EPSILON;

  Elements input() const {
    const std::vector<Logits> rows = hard_rows(length, dtype);
    Elements elements = {dtype, {std::ssize(rows), length}, {}};
    for (const Logits& row : rows) {
      for (const double x : row) elements.bits.push_back(convert(x, dtype));
    }
    return elements;
  }

  void expect_right(const Elements& output) const {
    const std::vector<double> results = numbers_of(output);
    auto result = results.begin();
    int number = 0;
    for (const Logits& row : hard_rows(length, dtype)) {
      int wrong = 0;
      for (const auto& [exact, units] : exact_results(kind, row)) {
        const double got = *result++;
        const double least = rounding > 1e-6 ? FLT_MIN : 2 * FLT_TRUE_MIN;
        const bool is_right = std::isfinite(exact)
                                  ? std::abs(got - exact) <= units * rounding + least
                                  : got == exact || (std::isnan(got) && std::isnan(exact));
        if (!is_right && wrong++ == 0)
          ADD_FAILURE() << "row " << number << ": " << got << " for " << exact;
      }
      ++number;
    }
  }

  /// Runs it as one kernel, and gives how many times that reads its input.
  double expect_right_in_one_kernel(const std::function<Value(const Value&)>& formula,
                                    int shift = 0, bool is_fast = false) const {
    const Elements x = input();
    const Dims strides = is_outer ? Dims{1, x.shape[0]} : Dims{length, 1};
    Region region = make_region(
        [&](const Values& in) -> Values { return {formula(in[0])}; }, x.shape,
        {{dtype, strides, shift}},
        {{compute_dtype(dtype), kind == Normaliser::logsumexp ? Dims{1, 0} : strides}}, 0b10);
    region.graph = simplify(region.graph);
    region.graph.fast_math = is_fast;
    SCOPED_TRACE(plan_of(region).schedule.key());
    EXPECT_TRUE(plan_of(region).schedule.running);
    EXPECT_THAT(compile_region(region).log, Not(HasSubstr("warning")));
    expect_right(simulate(region, {x}).outputs[0]);
    return static_cast<double>(
               simulate(region, fractions(region)).counters.global_loads.bytes_used) /
           static_cast<double>(region.operand_bytes(0));
  }
};

Value plain_softmax(const Value& x) {
  const Value weights = exp(x - amax(x, {1}, true));
  return weights / sum(weights, {1}, true);
}

/// As the library writes it.
Value careful_logsumexp(const Value& x) {
  const Value peak = amax(x, {1}, true);
  const Value shift = select(is_inf(peak), 0, peak);
  const Value is_peak = cast(x - shift == 0, compute_dtype(x.dtype()));
  return log1p(sum(exp(x - shift) - is_peak, {1}, true) + (sum(is_peak, {1}, true) - 1)) + shift;
}

class RunningSums : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_NVRTC(); }
};

TEST_F(RunningSums, APlainSoftmaxOfWideRowsReadsThemTwice) {
  EXPECT_EQ(RowCase(Normaliser::softmax, f32, 36'000).expect_right_in_one_kernel(plain_softmax), 2);
  EXPECT_EQ(RowCase(Normaliser::softmax, bf16, 33'001).expect_right_in_one_kernel(plain_softmax, 3),
            2);
}

TEST_F(RunningSums, LogsumexpReadsOnce) {
  for (const RowCase& rows :
       {RowCase{Normaliser::logsumexp, f32, 9001}, RowCase{Normaliser::logsumexp, bf16, 20'000},
        RowCase{Normaliser::logsumexp, f32, 4100, true},
        RowCase{Normaliser::logsumexp, f64, 4100, false, DBL_EPSILON}}) {
    EXPECT_EQ(rows.expect_right_in_one_kernel(careful_logsumexp), 1);
  }
}

TEST_F(RunningSums, ASoftmaxWithATemperatureReadsTwice) {
  // The factors cancel exactly, so the results are those of a plain softmax.
  const auto with_temperature = [](const Value& x) {
    const Value weights = exp(4 * (x - amax(x, {1}, true)) * 0.25);
    return weights / sum(weights, {1}, true);
  };
  for (const RowCase& rows :
       {RowCase{Normaliser::softmax, f32, 36'001}, RowCase{Normaliser::softmax, f32, 4100, true}})
    EXPECT_EQ(rows.expect_right_in_one_kernel(with_temperature), 2);
}

TEST_F(RunningSums, FastModeKeepsItsBound) {
  const RowCase rows = {Normaliser::logsumexp, f32, 5000, false, 32 * FLT_EPSILON};
  EXPECT_EQ(rows.expect_right_in_one_kernel(careful_logsumexp, 1, true), 1);
}

class RunningPieces : public test::OnEachDevice {
 protected:
  /// The CPU cuts groups into pieces only where there are fewer than 16.
  static Elements results_of(const Kernel& kernel, const Elements& rows, size_t kernels) {
    const Tensor x = test::upload(rows, device());
    const int64_t length = rows.shape[1];
    Elements results;
    for (const auto& [first, count] : {std::pair<int64_t, int64_t>(0, 9), {9, rows.shape[0] - 9}}) {
      const Tensor some = Tensor::view(static_cast<float*>(x.data()) + first * length, f32,
                                       {count, length}, {length, 1}, device());
      EXPECT_EQ(kernel.plan({some}).steps.size(), kernels);
      const Elements part = test::download(kernel({some})[0]);
      results.dtype = part.dtype;
      results.bits.insert(results.bits.end(), part.bits.begin(), part.bits.end());
    }
    return results;
  }

  void SetUp() override {
    if (!kHasLlvm && !device().is_cuda()) GTEST_SKIP() << "this build has no LLVM";
    OnEachDevice::SetUp();
  }
};
TILEDAG_ON_EACH_DEVICE(RunningPieces);

TEST_P(RunningPieces, OfFewRowsFollowTheirOwnMaxima) {
  const auto with_temperature = [](Value x) {
    const Value weights = exp(4 * (x - amax(x, {1}, true)) * 0.25);
    return weights / sum(weights, {1}, true);
  };
  const std::tuple<Normaliser, Kernel, size_t> operators[] = {
      {Normaliser::softmax, fuse([](Value x) { return ops::softmax(x); }), 3},
      {Normaliser::softmax, fuse(with_temperature), 3},
      {Normaliser::log_softmax, fuse([](Value x) { return ops::log_softmax(x); }), 3},
      {Normaliser::logsumexp, fuse([](Value x) { return ops::logsumexp(x, -1); }), 2}};
  for (const auto& [kind, kernel, kernels] : operators) {
    const RowCase rows = {kind, f32, 70'001};
    rows.expect_right(results_of(kernel, rows.input(), kernels));
  }
}

TEST_P(RunningPieces, FindTheFirstMaximumOrNan) {
  const RowCase rows = {Normaliser::softmax, f32, 70'001};
  std::vector<uint64_t> expected;
  for (const Logits& row : hard_rows(rows.length, f32)) {
    const auto nan = std::ranges::find_if(row, [](double x) { return std::isnan(x); });
    expected.push_back((nan != row.end() ? nan : std::ranges::max_element(row)) - row.begin());
  }
  const Kernel argmax = fuse([](Value x) { return ops::argmax(x, 1); });
  EXPECT_EQ(results_of(argmax, rows.input(), 2).bits, expected);
}

TEST(RunningSumPlans, OnlySumsThatAFactorPutsRightFollowTheMaximum) {
  const auto reason_of = [](const auto& formula) {
    return fuse(formula).plan({TensorSpec(f32, {1024, 100'000})}, "sm_90").reason;
  };
  const auto gap = [](const Value& x) { return x - amax(x, {1}, true); };
  const auto runs = HasSubstr("running maximum");
  EXPECT_THAT(reason_of([](Value x) { return ops::softmax(x * 0.125); }), runs);
  EXPECT_THAT(reason_of([](Value x) { return ops::log_softmax(x); }), runs);
  EXPECT_THAT(reason_of([](Value x) { return ops::logsumexp(x, 1); }), runs);
  EXPECT_THAT(reason_of([&](Value x) { return gap(x) - log(sum(exp(gap(x)), {1}, true)); }), runs);
  EXPECT_THAT(reason_of([&](Value x) { return sum(exp(gap(x) / 0.7), {1}); }), runs);
  EXPECT_THAT(reason_of([](Value x) { return ops::argmax(x, 1); }), runs);

  EXPECT_THAT(reason_of([&](Value x) { return sum(exp(gap(x) * x), {1}); }), Not(runs));
  EXPECT_THAT(reason_of([&](Value x) { return sum(exp(gap(x) / sum(x, {1}, true)), {1}); }),
              Not(runs));
  EXPECT_THAT(reason_of([&](Value x) { return sum(exp(gap(x)) + 1, {1}); }), Not(runs));
  EXPECT_THAT(reason_of([](Value x) { return sum(exp(2 * x - amax(x, {1}, true)), {1}); }),
              Not(runs));
  EXPECT_THAT(reason_of([&](Value x) { return sum(cast(gap(x) == 0, f32), {1}); }), Not(runs));
  EXPECT_THAT(reason_of([](Value x) {
                const Value peak = amax(x, {1}, true);
                return sum(exp(x - select(peak == 1, 0, peak)), {1});
              }),
              Not(runs));
}

}  // namespace
}  // namespace tiledag::detail::gpu_test
