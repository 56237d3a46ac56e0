#include <tiledag/verify/accuracy.h>

#include <algorithm>
#include <cmath>

#include <tiledag/dag/element.h>
#include <tiledag/dag/fail.h>
#include <tiledag/verify/culprit.h>
#include <tiledag/verify/runner.h>
#include <tiledag/verify/shrink.h>
#include <tiledag/verify/wide.h>
#include <tiledag/verify/wording.h>

namespace tiledag::detail::verify {
namespace {

constexpr double kLargestResult = 0x1p100;
/// Twice what the library's composite operators may have.
constexpr double kAllowedUlps = 16;
// An error is excused up to kAllowedSpreads times what nudging the inputs by kNudge does to the
// result: no formula in f32 could be expected to do better.
constexpr double kNudge = 0x1p-22;
constexpr double kAllowedSpreads = 8;
constexpr double kNudgeForF64 = 0x1p-51;
constexpr int kNudges = 12;

/// One element of a result, beside the same in f64.
struct Reading {
  size_t output;
  size_t element;
  uint64_t bits;
  double error;  ///< infinite for a result that is not finite
  double wide;
  double ulp;  ///< 0 for an integer
  double spread = 0;

  double ulps() const { return ulp == 0 ? error : error / ulp; }
  bool is_excused() const { return error <= kAllowedUlps * ulp + kAllowedSpreads * spread; }
};

struct Readings {
  std::optional<Reading> worst;  ///< of the finite floats
  std::vector<Reading> faults;
};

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

class Meter {
 public:
  explicit Meter(const Space& space)
      : space_(space),
        graph_(space.operators[0].graph),
        written_(space.operators[0]),
        wide_(widened(space, space.operators[0])),
        // Terms of a sum cancel, in log_softmax for one, however it is written.
        negligible_(space.is_elementwise ? 1 / kLargestResult : 0x1p-22),
        nudge_(gives_only_f64(graph_) ? kNudgeForF64 : kNudge) {}

  std::optional<Readings> read(const Case& batch, Engine engine) const {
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
        if (reading.error > negligible_ && !reading.is_excused())
          readings.faults.push_back(reading);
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

  std::string outcome(const Case& values, const Reading& reading) const {
    const Elements result = (*written_.run(values, Engine::interpreter))[reading.output];
    return fmt::format(
        "{} is {}, and {} in f64",
        element_name(graph_.outputs[reading.output].name, result.shape, reading.element),
        format_element(reading.bits, result.dtype), format_scalar(reading.wide));
  }

 private:
  bool is_in_range(const Results& wide, size_t output, size_t element) const {
    const DType dtype = graph_[graph_.outputs[output].value].dtype;
    return !is_float(dtype) ||
           std::abs(number_in(wide[output], element)) <=
               std::min(kLargestResult, to_double(format_of(dtype).largest(), dtype));
  }

  /// One result that overflows or underflows may be what another is computed from.
  bool is_examined(const Results& wide, size_t output, size_t element) const {
    if (!space_.is_elementwise) return is_in_range(wide, output, element);
    for (size_t each = 0; each < wide.size(); ++each) {
      const double magnitude = std::abs(number_in(wide[each], element));
      const bool is_tiny = each != output && magnitude != 0 && magnitude < 1 / kLargestResult;
      if (is_tiny || !is_in_range(wide, each, element)) return false;
    }
    return true;
  }

  /// A product of several such inputs underflows, whatever the formula.
  bool has_tiny_input(const Case& wide_batch, size_t lane) const {
    return space_.is_elementwise && std::ranges::any_of(wide_batch, [&](const Elements& lanes) {
             const double magnitude = std::abs(number_in(lanes, lane));
             return magnitude != 0 && magnitude < kLeastForErrors;
           });
  }

  /// The first rounds move all inputs up, then all down; the last rounds them as a cast would.
  Case nudged(Case batch, int round, std::mt19937_64& signs) const {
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

  void drop_excused(const Case& wide_batch, Engine engine, std::vector<Reading>& faults) const {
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

  const Space& space_;
  const FlatGraph& graph_;
  Runner written_;
  Runner wide_;
  double negligible_;
  double nudge_;
};

/// From a result that is not finite, through one with no right digit, to a mere error.
enum class Severity : uint8_t { not_finite, gross, slight };

Severity severity_of(const Reading& fault) {
  if (std::isinf(fault.error)) return Severity::not_finite;
  return 2 * fault.error >= std::abs(fault.wide) ? Severity::gross : Severity::slight;
}

class AccuracyCheck {
 public:
  AccuracyCheck(const Space& space, CheckReport& report)
      : space_(space), report_(report), meter_(space), explains_errors_(!report.findings.empty()) {}

  int64_t run(const Effort& effort) {
    int64_t cases = 0;
    Sampler sampler(space_, effort, examined_magnitudes(space_));
    while (const std::optional<Case> batch = sampler.next()) {
      const std::optional<Readings> readings = meter_.read(*batch, Engine::compiled);
      if (!readings) continue;
      cases += sampler.cases_in_a_batch();
      if (readings->worst) keep(worst_, *batch, *readings->worst);
      for (const Reading& fault : readings->faults) {
        keep(faults_[static_cast<int>(severity_of(fault))], *batch, fault);
      }
    }
    for (const Severity severity : {Severity::not_finite, Severity::gross, Severity::slight}) {
      if (const std::optional<Kept>& kept = faults_[static_cast<int>(severity)]) {
        report_fault(kept->values, severity);
      }
    }
    report_worst();
    return cases;
  }

 private:
  struct Kept {
    Case values;
    double ulps;
  };

  void keep(std::optional<Kept>& kept, const Case& batch, const Reading& reading) const {
    if (!kept || reading.ulps() > kept->ulps) {
      kept = {space_.case_at(batch, reading.element), reading.ulps()};
    }
  }

  std::optional<Reading> fault_in(const Case& values, Severity severity, Engine engine) const {
    const std::optional<Readings> readings = meter_.read(values, engine);
    if (!readings) return std::nullopt;
    const auto found = std::ranges::find(readings->faults, severity, severity_of);
    return found == readings->faults.end() ? std::nullopt : std::optional(*found);
  }

  void report_fault(const Case& found, Severity severity) {
    const std::optional<Case> small = confirmed_and_shrunk(
        space_, found, examined_magnitudes(space_), [&](const Case& each, Engine engine) {
          return fault_in(each, severity, engine).has_value();
        });
    if (!small) return;
    const Case& values = *small;
    const Reading fault = *fault_in(values, severity, Engine::interpreter);
    Finding finding = {"overflow", overflowing_step(space_, values, fault.output),
                       space_.witness(values, meter_.outcome(values, fault))};
    if (finding.message.empty()) {
      // A fault of a cast or a constant shows as an error too, and is not reported twice.
      if (explains_errors_) return;
      const std::string conversion = inexact_integer_conversion(space_, values);
      finding.kind = conversion.empty() ? "accuracy" : "cast chain";
      finding.message = !conversion.empty()
                            ? conversion
                            : "a result is much further off than its inputs' last digits explain";
    }
    if (std::ranges::count(report_.findings, finding.kind, &Finding::kind) == 0) {
      report_.findings.push_back(std::move(finding));
    }
  }

  void report_worst() {
    if (!worst_) return;
    const std::optional<Readings> readings = meter_.read(worst_->values, Engine::interpreter);
    if (!readings || !readings->worst) return;
    const Reading& worst = *readings->worst;
    if (report_.worst_error && report_.worst_error->ulps >= worst.ulps()) return;
    std::string outcome = meter_.outcome(worst_->values, worst);
    if (worst.ulps() > kAllowedUlps && readings->faults.empty()) {
      outcome += "; terms cancel there, or the inputs' last digits matter as much";
    }
    report_.worst_error = {worst.ulps(), space_.witness(worst_->values, outcome)};
  }

  const Space& space_;
  CheckReport& report_;
  Meter meter_;
  bool explains_errors_;
  std::optional<Kept> worst_;
  std::optional<Kept> faults_[3];  ///< by Severity
};

}  // namespace

Magnitudes examined_magnitudes(const Space& space) {
  return space.is_elementwise ? Magnitudes{1 / kLargestResult, kLargestResult}
                              : Magnitudes{0x1p-24, 0x1p16};
}

int64_t check_accuracy(const Space& space, const Effort& effort, CheckReport& report) {
  return AccuracyCheck(space, report).run(effort);
}

}  // namespace tiledag::detail::verify
