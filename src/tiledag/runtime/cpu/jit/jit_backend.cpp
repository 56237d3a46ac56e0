// The CPU back end: plans a region, and compiles it with LLVM.

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include <tiledag/base/fail.h>
#include <tiledag/codegen/cpu/emit_cpu.h>
#include <tiledag/codegen/cpu/frame.h>
#include <tiledag/dag/text/graph_text.h>
#include <tiledag/runtime/cpu/cpu_backend.h>
#include <tiledag/runtime/cpu/interpreted_node.h>
#include <tiledag/runtime/cpu/jit/cpu_code.h>
#include <tiledag/runtime/cpu/jit/processors.h>
#include <tiledag/runtime/cpu/thread_pool.h>
#include <tiledag/runtime/node_plan.h>
#include <tiledag/runtime/process/fork.h>

namespace tiledag::detail {
namespace {

class CpuNode : public PlannedRegion {
 public:
  CpuNode(NodeStep step, const CpuTarget& target, bool can_launch)
      : step_(std::move(step)),
        target_(target),
        can_launch_(can_launch),
        plan_(planners_of(*step_.definition).cpu(step_, target)) {}

  Plan::Step describe() const override {
    int64_t threads = 1;
    for (const CpuNodeKernel& kernel : plan_.kernels)
      threads = std::max(threads, std::min(kernel.useful_threads, kernel.units));
    Plan::Step step = describe_node_plan(plan_);
    step.details.emplace_back("threads",
                              std::to_string(std::min<int64_t>(threads, thread_count())));
    return step;
  }

  int64_t workspace_bytes() const override { return plan_.all_workspace_bytes(); }

  std::string inspect(Stage stage) const override {
    const std::string heading =
        fmt::format("(the node {}): {} schedule", step_.definition->signature.name, plan_.schedule);
    std::string text;
    for (const CpuNodeKernel& kernel : plan_.kernels)
      text += (text.empty() ? "" : "\n") + code_of(kernel).inspect(stage, heading);
    return text;
  }

  std::unique_ptr<Launcher> compile() const override {
    std::vector<std::unique_ptr<Launcher>> launchers;
    for (const CpuNodeKernel& kernel : plan_.kernels) {
      const auto code = code_of(kernel).load(key_of(kernel), can_launch_);
      if (!can_launch_ || kernel.units == 0) continue;
      CpuPlan work;
      work.params = node_params(kernel.slots, kernel.numbers);
      work.units = kernel.units;
      work.scratch_bytes = kernel.scratch_bytes;
      work.useful_threads = std::clamp<int64_t>(kernel.useful_threads, 1, kernel.units);
      launchers.push_back(make_cpu_launcher(code, work));
    }
    if (!can_launch_) return nullptr;
    return make_node_launcher(std::move(launchers), plan_.check_faults, step_.workspace_operand(),
                              Device::cpu());
  }

 private:
  static MathLibrary math_of(const CpuNodeKernel& kernel) {
    MathLibrary math = MathLibrary::libm;
    for (const Slot& slot : kernel.slots) math = std::max(math, math_library_for(slot.graph));
    return kernel.has_f64_math ? available_math_library() : math;
  }

  std::string key_of(const CpuNodeKernel& kernel) const {
    return fmt::format("math {} node {} in {}, workspace {}\n{}\n{}",
                       static_cast<int>(math_of(kernel)), step_.definition->signature.name,
                       cpu_entry_name(step_.store().graph), step_.workspace_operand(), kernel.key,
                       node_frame_key(kernel.slots, kernel.numbers));
  }

  CpuCode code_of(const CpuNodeKernel& kernel) const {
    return {target_, cpu_entry_name(step_.store().graph), [this, &kernel](const Ir& ir) {
              kernel.emit(Frame(ir, math_of(kernel), kernel.slots, kernel.numbers,
                                step_.workspace_operand()));
            }};
  }

  NodeStep step_;
  const CpuTarget& target_;
  bool can_launch_;
  CpuNodePlan plan_;
};

}  // namespace

std::unique_ptr<PlannedRegion> plan_cpu_node(NodeStep step, const CpuTarget& target,
                                             bool can_launch) {
  if (planners_of(*step.definition).cpu == nullptr)
    return interpreted_node(std::move(step), "the node has only its reference");
  return std::make_unique<CpuNode>(std::move(step), target, can_launch);
}

namespace {

class CpuRegion : public PlannedRegion {
 public:
  CpuRegion(Region region, const CpuTarget& target, bool can_launch)
      : region_(std::move(region)),
        target_(target),
        can_launch_(can_launch),
        plan_(plan_for_cpu(region_, target)) {}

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
    return {target_, cpu_entry_name(region_.graph), [this](const Ir& ir) {
              emit_region(ir, region_.graph, plan_.schedule, math_library_for(region_.graph));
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
  int64_t reduction_pieces(const Region& region) const override {
    return cpu_reduction_pieces(region, target_);
  }
  std::unique_ptr<PlannedRegion> plan(Region region) const override {
    return std::make_unique<CpuRegion>(std::move(region), target_, can_launch_);
  }
  std::unique_ptr<PlannedRegion> plan(NodeStep step) const override {
    return plan_cpu_node(std::move(step), target_, can_launch_);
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

std::unique_ptr<Backend> make_cpu_backend(CpuTarget target) {
  return std::make_unique<JitBackend>(std::move(target), true);
}

const Backend& cpu_backend(std::string_view processor) {
  static ForkSafeMutex mutex;
  static std::map<std::string, JitBackend> backends;
  const std::lock_guard lock(mutex);
  return backends.try_emplace(std::string(processor), named_target(processor), false).first->second;
}

}  // namespace tiledag::detail
