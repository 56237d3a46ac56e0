#include <tiledag/verify/accuracy.h>

#include <algorithm>
#include <cmath>

#include <tiledag/base/fail.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/verify/runner.h>
#include <tiledag/verify/shrink.h>
#include <tiledag/verify/wide.h>
#include <tiledag/verify/wording.h>

namespace tiledag::detail::verify {
namespace {

/// The graph with one more output for each node, in a form that leaves a DAG's shapes as they are.
Closed with_every_node(Closed closed) {
  FlatGraph& graph = closed.graph;
  for (NodeId id = 0, count = graph.size(); id < count; ++id) {
    graph.nodes.push_back({Op::check_shape, graph[id].dtype, {id, id}});
    graph.outputs.push_back({"value", graph.size() - 1});
  }
  return closed;
}

/// Each node's elements.
Results node_values(const Closed& traced, const Case& values, size_t own_outputs) {
  Results results = interpret(traced.graph, values, {}, call_shapes(traced.call, {}));
  results.erase(results.begin(), results.begin() + static_cast<ptrdiff_t>(own_outputs));
  return results;
}

bool is_too_large_to_trace(const Space& space) {
  return space.elements_in_a_case() * space.operators[0].graph.size() > int64_t{1} << 25;
}

/// What an output comes from, less the branches that a single element does not take.
std::vector<bool> values_towards(const FlatGraph& graph, const Results& computed, size_t output) {
  std::vector<bool> leads(graph.nodes.size());
  leads[graph.outputs[output].value] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!leads[id]) continue;
    const Node& node = graph[id];
    for (size_t i = 0; i < node.args.size(); ++i) {
      const std::vector<uint64_t>& mask = computed[node.args[0]].bits;
      const bool is_untaken =
          node.op == Op::select && mask.size() == 1 && i == (mask[0] != 0 ? 2 : 1);
      if (!is_untaken) leads[node.args[i]] = true;
    }
  }
  return leads;
}

}  // namespace

std::string overflowing_node(const Space& space, const Case& values, size_t output) {
  if (is_too_large_to_trace(space)) return {};
  const FlatGraph& graph = space.operators[0].graph;
  const Closed traced = with_every_node(space.operators[0]);
  const Results computed = node_values(traced, values, graph.outputs.size());
  const Results wide =
      node_values(widened(space, traced), widened(space, values), graph.outputs.size());
  const std::vector<bool> leads = values_towards(graph, computed, output);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!leads[id] || !is_float(graph[id].dtype)) continue;
    for (size_t i = 0; i < computed[id].bits.size(); ++i) {
      const double exact = to_double(wide[id].bits[i], DType::f64);
      if (std::isfinite(to_double(computed[id].bits[i], graph[id].dtype)) || !std::isfinite(exact))
        continue;
      return fmt::format("{} gives {} in {}, where its value is {:.6g}", expression_text(graph, id),
                         format_element(computed[id].bits[i], graph[id].dtype),
                         name_of(graph[id].dtype), exact);
    }
  }
  return {};
}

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
    Finding finding = {"overflow", overflowing_node(space_, values, fault.output),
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
