#include "meter.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include <tiledag/dag/ir/builder.h>

namespace tiledag::accuracy {
namespace {

/// Over this many consecutive floats, most functions are a straight line to within kStraightness
/// of their value, which is 1/128 ULP at most. There the reference is interpolated.
constexpr int kRun = 256;
constexpr int kKnots[] = {0, kRun / 2, kRun - 1};
constexpr double kStraightness = 0x1p-31;

Kernel kernel_of(detail::Op op, DType dtype, bool fast_math) {
  detail::Builder builder(std::string(detail::primitive(op).name));
  builder.graph().fast_math = fast_math;
  detail::Args operands;
  for (int i = 0; i < detail::primitive(op).arity; ++i) {
    operands.push_back(builder.cast(builder.input(DType::f32), dtype));
  }
  builder.output(builder.apply(op, operands));
  return Kernel(Graph(std::move(builder).finish()));
}

template <class T>
Tensor view_of(std::span<T> elements) {
  return Tensor::view(elements.data(), {static_cast<int64_t>(elements.size())});
}

template <class T, class... Inputs>
void run(const Kernel& kernel, std::vector<T>& output, const Inputs&... inputs) {
  output.resize(std::max({inputs.size()...}));
  if (!output.empty()) kernel.into({view_of(std::span(output))}, {view_of(std::span(inputs))...});
}

/// The gap between the f32 around a value.
double ulp_at(double value) {
  const double magnitude = std::clamp<double>(std::abs(value), FLT_MIN, FLT_MAX);
  return std::bit_cast<double>(std::bit_cast<uint64_t>(magnitude) >> 52 << 52) * FLT_EPSILON;
}

/// Infinity counts as the float after the largest. A wrong NaN or sign is infinitely wrong.
double error_in_ulps(float result, double exact) {
  if (std::isnan(result) || std::isnan(exact)) {
    return std::isnan(result) == std::isnan(exact) ? 0 : INFINITY;
  }
  if (std::signbit(result) != std::signbit(exact)) return INFINITY;
  const auto capped = [](double value) { return std::min(std::abs(value), 0x1p128); };
  return std::abs(capped(result) - capped(exact)) / ulp_at(exact);
}

}  // namespace

Function::Function(detail::Op op, bool fast_math)
    : op(op),
      fast_math(fast_math),
      single(kernel_of(op, DType::f32, fast_math)),
      reference(kernel_of(op, DType::f64, false)) {}

void Meter::record(float result, double exact, float x, float y) {
  // The fast mode may flush a subnormal result to zero.
  if (function_.fast_math && std::abs(exact) < FLT_MIN * 1.0001 && std::abs(result) <= FLT_MIN) {
    return;
  }
  const double ulps = error_in_ulps(result, exact);
  if (ulps > worst_.ulps) worst_ = {ulps, x, y};
}

/// False, with nothing measured, if the function is not straight along the run.
bool Meter::measure_along_line(size_t first, std::span<const double, 3> knots) {
  const float* results = &results_[first];
  const auto bits = [&](int i) { return std::bit_cast<uint64_t>(knots[i]); };
  const auto is_nan = [](double value) { return std::isnan(value); };
  if ((bits(0) == bits(1) && bits(1) == bits(2)) || std::ranges::all_of(knots, is_nan)) {
    // A NaN's payload does not matter, so only other results need a look of their own.
    const uint32_t ignored = std::isnan(results[0]) ? 0x803F'FFFF : 0;
    uint32_t differences = 0;
    for (int i = 0; i < kRun; ++i) {
      differences |= std::bit_cast<uint32_t>(results[i]) ^ std::bit_cast<uint32_t>(results[0]);
    }
    const int count = (differences & ~ignored) == 0 ? 1 : kRun;
    for (int i = 0; i < count; ++i) record(results[i], knots[0], inputs_[first + i]);
    return true;
  }

  const double start = knots[0];
  const double slope = (knots[2] - start) / kKnots[2];
  const double least = std::min(std::abs(start), std::abs(knots[2]));
  const bool is_straight = start * knots[2] > 0 &&
                           std::abs(start + slope * kKnots[1] - knots[1]) < least * kStraightness;
  if (!is_straight) return false;

  const double harmless = std::min(worst_.ulps * ulp_at(least), least);
  // Bits order magnitudes, NaN included, and the sign of their difference needs no branch.
  uint64_t margins = 0;
  for (int i = 0; i < kRun; ++i) {
    const double miss = std::abs(results[i] - (start + slope * i));
    margins |= std::bit_cast<uint64_t>(harmless) - std::bit_cast<uint64_t>(miss);
  }
  for (int i = 0; margins >> 63 != 0 && i < kRun; ++i) {
    record(results[i], start + slope * i, inputs_[first + i]);
  }
  return true;
}

void Meter::measure_consecutive(uint32_t first) {
  inputs_.resize(kBatch);
  for (uint32_t i = 0; i < kBatch; ++i) inputs_[i] = std::bit_cast<float>(first + i);
  run(function_.single, results_, inputs_);

  knot_inputs_.clear();
  for (size_t start = 0; start < kBatch; start += kRun) {
    for (const int knot : kKnots) knot_inputs_.push_back(inputs_[start + knot]);
  }
  run(function_.reference, exact_, knot_inputs_);

  curved_inputs_.clear();
  curved_results_.clear();
  for (size_t start = 0; start < kBatch; start += kRun) {
    const std::span<const double, 3> knots(&exact_[start / kRun * 3], 3);
    // The run that infinity starts goes on with NaNs, and so is no function's straight line.
    if (!std::isinf(inputs_[start]) && measure_along_line(start, knots)) continue;
    const auto append = [&](std::vector<float>& to, const std::vector<float>& from) {
      to.insert(to.end(), from.data() + start, from.data() + start + kRun);
    };
    append(curved_inputs_, inputs_);
    append(curved_results_, results_);
  }
  run(function_.reference, exact_, curved_inputs_);
  for (size_t i = 0; i < exact_.size(); ++i)
    record(curved_results_[i], exact_[i], curved_inputs_[i]);
}

void Meter::measure_pairs(std::span<const float> x, std::span<const float> y) {
  run(function_.single, results_, x, y);
  run(function_.reference, exact_, x, y);
  for (size_t i = 0; i < x.size(); ++i) record(results_[i], exact_[i], x[i], y[i]);
}

}  // namespace tiledag::accuracy
