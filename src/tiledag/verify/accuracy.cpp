#include <tiledag/verify/accuracy.h>

#include <algorithm>
#include <cmath>

#include <tiledag/verify/culprit.h>
#include <tiledag/verify/shrink.h>

namespace tiledag::detail::verify {
namespace {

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
      finding.kind = "accuracy";
      finding.message = "a result is much further off than its inputs' last digits explain";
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
