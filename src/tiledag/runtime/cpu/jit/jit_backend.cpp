// The CPU back end: plans a region, and compiles it with LLVM.

#include <algorithm>
#include <map>

#include <tiledag/base/fail.h>
#include <tiledag/codegen/cpu/emit_cpu.h>
#include <tiledag/dag/text/graph_text.h>
#include <tiledag/runtime/cpu/cpu_backend.h>
#include <tiledag/runtime/cpu/jit/cpu_code.h>
#include <tiledag/runtime/cpu/jit/cpu_launcher.h>
#include <tiledag/runtime/cpu/jit/cpu_node.h>
#include <tiledag/runtime/cpu/jit/processors.h>
#include <tiledag/runtime/cpu/thread_pool.h>
#include <tiledag/runtime/process/fork.h>

namespace tiledag::detail {
namespace {

class CpuRegion : public PlannedRegion {
 public:
  CpuRegion(Region region, const CpuTarget& target, bool can_launch, const Overrides& overrides)
      : region_(std::move(region)),
        target_(target),
        can_launch_(can_launch),
        plan_(plan_for_cpu(region_, target, overrides)) {}

  Plan::Step describe() const override {
    Plan::Step step = {std::string(schedule_name(plan_.schedule.kind)), plan_.reason,
                       describe_cpu_plan(region_, plan_)};
    step.details.emplace_back(
        "threads", std::to_string(std::min<int64_t>(plan_.useful_threads, thread_count())));
    return step;
  }

  std::string inspect(Stage stage) const override {
    std::string dtypes;
    for (size_t i = 0; i < region_.operands.size(); ++i) {
      dtypes += fmt::format("{}{}",
                            i == region_.input_count() ? " -> "
                            : i == 0                   ? ""
                                                       : ", ",
                            name_of(region_.operands[i].dtype));
    }
    return code().inspect(stage,
                          fmt::format("({}): {} schedule, {} lanes", dtypes,
                                      schedule_name(plan_.schedule.kind), plan_.schedule.lanes));
  }

  std::unique_ptr<Launcher> compile() const override {
    const auto loaded = code().load(
        fmt::format("math {}\n{}\n{}", static_cast<int>(math_library_for(region_.graph)),
                    plan_.schedule.key(), print_graph(region_.graph)),
        can_launch_);
    return can_launch_ ? make_cpu_launcher(loaded, plan_) : nullptr;
  }

 private:
  CpuCode code() const {
    return {target_, cpu_entry_name(region_.graph), [this] {
              return emit_cpu(region_.graph, plan_.schedule, target_,
                              math_library_for(region_.graph));
            }};
  }

  Region region_;
  const CpuTarget& target_;
  bool can_launch_;
  CpuPlan plan_;
};

class JitBackend : public Backend {
 public:
  JitBackend(CpuTarget target, bool can_launch)
      : target_(std::move(target)), can_launch_(can_launch) {}

  std::string name() const override { return fmt::format("cpu ({})", target_.name()); }
  int64_t reduction_pieces(const Region& region, const Overrides& overrides) const override {
    return cpu_reduction_pieces(region, target_, overrides);
  }
  std::unique_ptr<PlannedRegion> plan(Region region, const Overrides& overrides) const override {
    return std::make_unique<CpuRegion>(std::move(region), target_, can_launch_, overrides);
  }
  std::unique_ptr<PlannedRegion> plan(NodeStep step, const Overrides& overrides) const override {
    return plan_cpu_node(std::move(step), target_, can_launch_, overrides);
  }

 private:
  CpuTarget target_;
  bool can_launch_;
};

}  // namespace

const Backend& cpu_backend() {
  static const JitBackend backend(host_target(), true);
  return backend;
}

const Backend& cpu_backend(std::string_view processor) {
  static ForkSafeMutex mutex;
  static std::map<std::string, JitBackend> backends;
  const std::lock_guard lock(mutex);
  return backends.try_emplace(std::string(processor), named_target(processor), false).first->second;
}

}  // namespace tiledag::detail
