#include <tiledag/runtime/call/compile_log.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>
#include <set>

#include <fmt/format.h>

#include <tiledag/dag/text/graph_text.h>
#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/runtime/call/plan_report.h>
#include <tiledag/runtime/process/fork.h>
#include <tiledag/runtime/process/interruption.h>
#include <tiledag/runtime/process/process.h>

namespace tiledag::detail {
namespace {

/// What the log remembers of the operators of one name.
struct LoggedOperator {
  std::set<std::string> dtypes;
  std::set<size_t> graphs;
  /// The last plan of each schedule, by graph, device and step.
  std::map<std::tuple<size_t, std::string, size_t>, std::map<std::string, Plan::Step>> plans;
};

std::string first_difference(const Plan::Step& before, const Plan::Step& now) {
  for (const auto& [name, value] : now.details) {
    const auto old =
        std::ranges::find(before.details, name, [](const auto& fact) { return fact.first; });
    // These follow the sizes, and no code depends on them.
    constexpr std::string_view kSizes[] = {"tile", "units of work", "scratch bytes", "threads",
                                           "grid"};
    if (old != before.details.end() && old->second != value &&
        std::ranges::count(kSizes, name) == 0)
      return fmt::format(" ({}: {}, was {})", name, value, old->second);
  }
  return "";
}

std::string reason_for_code(const CallSpec& call, const FlatGraph& graph, size_t number,
                            const Plan::Step& step) {
  constexpr size_t kMostRemembered = 4096;
  static ForkSafeMutex mutex;
  static std::map<std::string, LoggedOperator> operators;
  std::string dtypes;
  for (const TensorSpec& input : call.inputs) dtypes.append(name_of(input.dtype)).append(" ");
  const size_t text = std::hash<std::string>()(print_graph(graph));

  const std::lock_guard lock(mutex);
  if (operators.size() > kMostRemembered) operators.clear();
  LoggedOperator& known = operators[graph.name];
  if (known.plans.size() > kMostRemembered) known = {};
  const bool is_first = known.graphs.empty();
  const bool has_new_dtypes = known.dtypes.insert(dtypes).second;
  const bool is_new_graph = known.graphs.insert(text).second;
  auto& schedules = known.plans[{text, to_string(device_of(call)), number}];
  std::string reason;
  if (is_new_graph) {
    reason = is_first || !has_new_dtypes ? "a new graph" : "new dtypes";
  } else if (schedules.empty()) {
    reason = number == 0 ? "a new device" : "a further kernel of the call";
  } else if (const auto before = schedules.find(step.schedule); before == schedules.end()) {
    reason = "a new schedule: " + step.reason;
  } else {
    reason = "a new form of the schedule" + first_difference(before->second, step);
  }
  schedules[step.schedule] = step;
  return reason;
}

}  // namespace

std::unique_ptr<Launcher> compile_step(const CallSpec& call, const PlannedCall& planned,
                                       size_t step) {
  const auto compile = [&] {
    std::unique_ptr<Launcher> launcher;
    run_interruptibly([&] { launcher = planned.steps[step]->compile(); });
    return launcher;
  };
  if (!is_switched_on("TILEDAG_LOG")) return compile();

  const CodeCounts before = thread_code_counts();
  const auto start = std::chrono::steady_clock::now();
  std::unique_ptr<Launcher> launcher = compile();
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  const bool compiled = thread_code_counts().compiled > before.compiled;
  const bool loaded = thread_code_counts().from_disk > before.from_disk;

  const FlatGraph& graph = planned.graph.flat();
  const Plan::Step plan = planned.steps[step]->describe();
  const std::string reason = reason_for_code(call, graph, step, plan);
  std::string line =
      fmt::format("tiledag: {}{}, kernel {} of {}, {} schedule for {}: {} in {:.2f} ms; {}",
                  graph.name, describe_operands(graph, call.inputs, planned.outputs), step + 1,
                  planned.steps.size(), plan.schedule, planned.target,
                  compiled ? "compiled"
                  : loaded ? "loaded from disk"
                           : "found in memory",
                  time.count(), compiled || loaded ? reason : "a new call that needs no new code");
  // A name must not be able to forge a line, or steer a terminal.
  std::ranges::replace_if(line, [](char c) { return static_cast<unsigned char>(c) < ' '; }, '?');
  std::fprintf(stderr, "%s\n", line.c_str());
  return launcher;
}

}  // namespace tiledag::detail
