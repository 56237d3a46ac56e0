#include <tiledag/verify/meter.h>

#include <algorithm>
#include <cmath>

#include <tiledag/base/fail.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/verify/wide.h>
#include <tiledag/verify/wording.h>

namespace tiledag::detail::verify {
namespace {

// An error is excused up to kAllowedSpreads times what nudging the inputs by kNudge does to the
// result: no formula in f32 could be expected to do better.
constexpr double kNudge = 0x1p-22;
constexpr double kAllowedSpreads = 8;
constexpr double kNudgeForF64 = 0x1p-51;
constexpr int kNudges = 12;

double ulp_at(double value, DType dtype) {
  if (!is_float(dtype)) return 0;
  const FloatFormat format = format_of(dtype);
  const int least = 1 - format.bias();
  return std::ldexp(
      1.0, (value == 0 ? least : std::max(least, std::ilogb(value))) - format.mantissa_bits);
}

double number_in(const Elements& elements, size_t i) {
  return elements.dtype == DType::f64 ? std::bit_cast<double>(elements.bits[i])
                                      : to_double(elements.bits[i], elements.dtype);
}

bool gives_only_f64(const FlatGraph& graph) {
  return std::ranges::all_of(graph.outputs, [&](const GraphOutput& output) {
    return graph[output.value].dtype == DType::f64;
  });
}

}  // namespace

bool Reading::is_excused() const { return error <= kAllowedUlps * ulp + kAllowedSpreads * spread; }

Meter::Meter(const Space& space)
    : space_(space),
      graph_(space.operators[0].graph),
      written_(space.operators[0]),
      wide_(widened(space, space.operators[0])),
      // Terms of a sum cancel, in log_softmax for one, however it is written.
      negligible_(space.is_elementwise ? 1 / kLargestResult : 0x1p-22),
      nudge_(gives_only_f64(graph_) ? kNudgeForF64 : kNudge) {}

std::optional<Readings> Meter::read(const Case& batch, Engine engine) const {
  const Case wide_batch = widened(space_, batch);
  const std::optional<Results> actual = written_.run(batch, engine);
  const std::optional<Results> wide = wide_.run(wide_batch, engine);
  if (!actual || !wide) return std::nullopt;
  Readings readings;
  for (size_t output = 0; output < actual->size(); ++output) {
    const Elements& elements = (*actual)[output];
    for (size_t i = 0; i < elements.bits.size(); ++i) {
      if (!is_examined(*wide, output, i)) continue;
      const double exact = number_in((*wide)[output], i);
      const double error = std::abs(number_in(elements, i) - exact);
      if (std::isfinite(error) && has_tiny_input(wide_batch, i)) continue;
      const Reading reading = {output,
                               i,
                               elements.bits[i],
                               std::isnan(error) ? HUGE_VAL : error,
                               exact,
                               ulp_at(exact, elements.dtype)};
      if (reading.error > negligible_ && !reading.is_excused()) readings.faults.push_back(reading);
      const bool counts = reading.ulp > 0 && std::isfinite(error) &&
                          (exact == 0 || std::abs(exact) >= 1 / kLargestResult);
      if (counts && (!readings.worst || reading.ulps() > readings.worst->ulps())) {
        readings.worst = reading;
      }
    }
  }
  drop_excused(wide_batch, engine, readings.faults);
  return readings;
}

std::string Meter::outcome(const Case& values, const Reading& reading) const {
  const Elements result = (*written_.run(values, Engine::interpreter))[reading.output];
  return fmt::format(
      "{} is {}, and {} in f64",
      element_name(graph_.outputs[reading.output].name, result.shape, reading.element),
      format_element(reading.bits, result.dtype), format_scalar(reading.wide));
}

bool Meter::is_in_range(const Results& wide, size_t output, size_t element) const {
  const DType dtype = graph_[graph_.outputs[output].value].dtype;
  return !is_float(dtype) ||
         std::abs(number_in(wide[output], element)) <=
             std::min(kLargestResult, to_double(format_of(dtype).largest(), dtype));
}

/// One result that overflows or underflows may be what another is computed from.
bool Meter::is_examined(const Results& wide, size_t output, size_t element) const {
  if (!space_.is_elementwise) return is_in_range(wide, output, element);
  for (size_t each = 0; each < wide.size(); ++each) {
    const double magnitude = std::abs(number_in(wide[each], element));
    const bool is_tiny = each != output && magnitude != 0 && magnitude < 1 / kLargestResult;
    if (is_tiny || !is_in_range(wide, each, element)) return false;
  }
  return true;
}

/// A product of several such inputs underflows, whatever the formula.
bool Meter::has_tiny_input(const Case& wide_batch, size_t lane) const {
  return space_.is_elementwise && std::ranges::any_of(wide_batch, [&](const Elements& lanes) {
           const double magnitude = std::abs(number_in(lanes, lane));
           return magnitude != 0 && magnitude < kLeastForErrors;
         });
}

/// The first rounds move all inputs up, then all down; the last rounds them as a cast would.
Case Meter::nudged(Case batch, int round, std::mt19937_64& signs) const {
  for (size_t i = 0; i < batch.size(); ++i) {
    if (batch[i].dtype != DType::f64 || space_.unknowns[i].is_var) continue;
    bool is_up = (signs() & 1) != 0;
    for (uint64_t& bits : batch[i].bits) {
      if (!space_.is_elementwise) is_up = (signs() & 1) != 0;
      const double nudge = (round < 2 ? round == 0 : is_up) ? nudge_ : -nudge_;
      const auto value = std::bit_cast<double>(bits);
      const bool rounds = round == kNudges - 1 && nudge_ == kNudge;
      bits = std::bit_cast<uint64_t>(rounds ? static_cast<float>(value) : value * (1 + nudge));
    }
  }
  return batch;
}

void Meter::drop_excused(const Case& wide_batch, Engine engine,
                         std::vector<Reading>& faults) const {
  std::mt19937_64 signs;  // the same nudges each time, so that a verdict repeats
  for (int round = 0; round < kNudges && !faults.empty(); ++round) {
    const std::optional<Results> moved = wide_.run(nudged(wide_batch, round, signs), engine);
    if (!moved) continue;
    for (Reading& fault : faults) {
      const double distance =
          std::abs(number_in((*moved)[fault.output], fault.element) - fault.wide);
      fault.spread = is_in_range(*moved, fault.output, fault.element)
                         ? std::max(fault.spread, distance)
                         : HUGE_VAL;
    }
    std::erase_if(faults, [](const Reading& fault) { return fault.is_excused(); });
  }
}

}  // namespace tiledag::detail::verify
