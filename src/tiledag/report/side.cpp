#include <tiledag/report/side.h>

#include <tiledag/base/error.h>
#include <tiledag/build_config.h>
#include <tiledag/report/roofline.h>
#include <tiledag/report/tile_picture.h>
#include <tiledag/runtime/call/plan_report.h>
#include <tiledag/runtime/cpu/cpu_backend.h>
#include <tiledag/runtime/cpu/thread_pool.h>

namespace tiledag::detail::report {
namespace {

struct Work {
  std::vector<FlatGraph> graphs;
  double bytes = 0;
  double operations = 0;
  NodeId host = -1;  ///< the origin of a hand-written node
};

Work work_of(const Region& region) {
  std::vector<Operand> inputs = region.operands;
  inputs.resize(region.input_count());
  return {{region.graph},
          static_cast<double>(region.bytes_moved()),
          operation_count(region.graph, inputs, region.extents, region.reduced)};
}

Work work_of(const NodeStep& step) {
  Work work = {
      {}, static_cast<double>(step.bytes_moved()), step.definition->operation_count(step.site)};
  for (const Slot* slot : step.slots()) {
    std::vector<Operand> inputs = slot->operands;
    inputs.resize(slot->input_count);
    work.graphs.push_back(slot->graph);
    work.operations += operation_count(slot->graph, inputs, slot->shape, 0);
    for (const Node& node : slot->graph.nodes) {
      if (node.op == Op::input && node.immediate >= slot->input_count) work.host = node.origin;
    }
  }
  return work;
}

StepReport step_report(const Side& side, const std::string& target, const CallStep& step,
                       const PlannedStep& planned) {
  Work work = std::visit([](const auto& of) { return work_of(of); }, step);
  StepReport report = {describe_step(step, planned), std::move(work.graphs), {}, {}, {}};
  const auto draw = [&](const auto& machine, const Peaks& peaks) {
    report.tiles = std::visit([&](const auto& of) { return tile_picture(of, machine); }, step);
    report.roofline = roofline_picture(work.bytes, work.operations, peaks);
  };
  if (side.is_gpu) {
    const GpuTarget gpu = {{}, std::stoi(target.substr(3))};
    draw(gpu, gpu_peaks(gpu.architecture));
  } else if (kHasLlvm) {
    const CpuTarget cpu = cpu_target(target == "cpu" ? "" : target.substr(4));
    draw(cpu, cpu_peaks(cpu, thread_count()));
  }
  for (const Stage stage : side.stages) {
    const Listing* cuda = stage > Stage::cuda ? report.listings.data() : nullptr;
    report.listings.push_back(listing_of(planned, stage, work.host, cuda));
  }
  return report;
}

}  // namespace

Side side_of(const KernelState& kernel, const CallSpec& call, const std::string& target) {
  const Backend& backend = backend_for(target, Device::cpu());
  Side side = {backend.is_gpu(), backend.name(),
               backend.is_gpu() ? std::vector{Stage::cuda, Stage::ptx, Stage::sass}
                                : std::vector{Stage::llvm, Stage::assembly}};
  try {
    const PlannedCall planned = plan_call(kernel, call, backend);
    for (size_t i = 0; i < planned.steps.size(); ++i)
      side.steps.push_back(
          step_report(side, target, planned.partition.steps[i], *planned.steps[i]));
    if (side.steps.empty()) side.note = "The result has no elements, so no kernel runs.";
  } catch (const Error& error) {
    side.steps.clear();
    side.note = error.what();
  }
  return side;
}

}  // namespace tiledag::detail::report
