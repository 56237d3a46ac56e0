#include <tiledag/runtime/cuda/cuda_node.h>

#include <tiledag/base/fail.h>
#include <tiledag/runtime/node/node_launcher.h>
#include <tiledag/runtime/node/node_report.h>
#include <tiledag/tiling/gpu/gpu_planner.h>

namespace tiledag::detail {
namespace {

class CudaNode final : public PlannedRegion {
 public:
  CudaNode(NodeStep step, const CudaDestination& destination, const Overrides& overrides)
      : step_(std::move(step)),
        destination_(destination),
        plan_(planners_of(*step_.definition).cuda(step_, destination.target, overrides)) {}

  Plan::Step describe() const override {
    Plan::Step step = describe_node_plan(plan_);
    for (const CudaNodeKernel& kernel : plan_.kernels) code_of(kernel).describe_resources(step);
    return step;
  }

  int64_t workspace_bytes() const override { return plan_.all_workspace_bytes(); }

  std::string inspect(Stage stage) const override {
    std::string text;
    for (const CudaNodeKernel& kernel : plan_.kernels)
      text += (text.empty() ? "" : "\n") + code_of(kernel).inspect(stage);
    return text;
  }

  std::unique_ptr<Launcher> compile() const override {
    std::vector<std::unique_ptr<Launcher>> launchers;
    const size_t scalar_count = step_.scalars.size() + (step_.is_gated ? kGateParameters : 0);
    launchers.reserve(plan_.kernels.size());
    for (const CudaNodeKernel& kernel : plan_.kernels) {
      launchers.push_back(code_of(kernel).compile({step_.workspace_operand() + 1, scalar_count,
                                                   node_tiling_bytes(kernel), kernel.grid,
                                                   kernel.threads, kernel.shared_bytes}));
    }
    if (destination_.gpu == nullptr) return nullptr;
    return make_node_launcher(std::move(launchers), plan_.check_faults, step_.workspace_operand(),
                              destination_.gpu->device);
  }

 private:
  CudaCode code_of(const CudaNodeKernel& kernel) const {
    CudaSource source = emit_cuda_node(step_, kernel, destination_.code.architecture);
    return {destination_, source.text, [source] { return source; }};
  }

  NodeStep step_;
  const CudaDestination& destination_;
  CudaNodePlan plan_;
};

}  // namespace

std::unique_ptr<PlannedRegion> plan_cuda_node(NodeStep step, const CudaDestination& destination,
                                              const Overrides& overrides) {
  if (planners_of(*step.definition).cuda == nullptr)
    fail("{}: the node has no CUDA kernel; move the tensors to the CPU", step.site.who);
  return std::make_unique<CudaNode>(std::move(step), destination, overrides);
}

}  // namespace tiledag::detail
