#include <tiledag/runtime/cuda/cuda_backend.h>

#include <algorithm>
#include <map>

#include <tiledag/base/fail.h>
#include <tiledag/codegen/cuda/emit_cuda.h>
#include <tiledag/dag/text/graph_text.h>
#include <tiledag/runtime/cuda/cuda_code.h>
#include <tiledag/runtime/node_plan.h>
#include <tiledag/tiling/gpu/gpu_planner.h>

namespace tiledag::detail {
namespace {

class CudaNode final : public PlannedRegion {
 public:
  CudaNode(NodeStep step, const CudaDestination& destination)
      : step_(std::move(step)),
        destination_(destination),
        plan_(planners_of(*step_.definition).cuda(step_, destination.target)) {
    for (CudaNodeKernel& kernel : plan_.kernels)
      kernel.wide_indices |= destination.target.least_index_bits == 64;
  }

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
                                                   node_params_bytes(kernel), kernel.grid,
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

std::unique_ptr<PlannedRegion> plan_cuda_node(NodeStep step, const CudaDestination& destination) {
  if (planners_of(*step.definition).cuda == nullptr)
    fail("{}: the node has no CUDA kernel; move the tensors to the CPU", step.site.who);
  return std::make_unique<CudaNode>(std::move(step), destination);
}

namespace {

// These can be planned for even where there is no NVRTC to ask.
constexpr int kKnownArchitectures[] = {75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 110, 120, 121};
constexpr CudaVersion kFirstWithLargeParameters = {12, 1};
constexpr int kSmallParameterBytes = 4096;

CudaDestination destination_of(const Gpu& gpu, const Nvrtc* nvrtc) {
  check_architecture(gpu.properties);
  CudaVersion oldest = gpu.driver.version();
  CudaDestination destination = {&gpu, {}, {gpu.properties.architecture}};
  if (nvrtc != nullptr) {
    destination.code = choose_code(nvrtc->abilities(), oldest, gpu.properties.architecture);
    oldest = std::min(oldest, nvrtc->abilities().version);
  }
  destination.target.architecture = destination.code.architecture;
  destination.target.multiprocessors = gpu.properties.multiprocessors;
  destination.target.shared_bytes = gpu.properties.shared_bytes;
  if (oldest < kFirstWithLargeParameters) destination.target.parameter_bytes = kSmallParameterBytes;
  return destination;
}

class PlannedCudaRegion final : public PlannedRegion {
 public:
  PlannedCudaRegion(const CudaDestination& destination, Region region)
      : destination_(destination),
        region_(std::move(region)),
        plan_(plan_for_gpu(region_, destination.target)) {}

  Plan::Step describe() const override {
    Plan::Step step = {std::string(schedule_name(plan_.schedule.kind)), plan_.reason,
                       plan_.details};
    code().describe_resources(step);
    return step;
  }

  std::string inspect(Stage stage) const override { return code().inspect(stage); }

  std::unique_ptr<Launcher> compile() const override {
    return code().compile({region_.operands.size(),
                           region_.scalars.size() + (region_.is_gated ? kGateParameters : 0),
                           plan_.params,
                           {plan_.blocks, 1, 1},
                           plan_.threads});
  }

 private:
  CudaCode code() const {
    const std::string key = plan_.schedule.key() + (region_.is_gated ? " gated\n" : "\n");
    return {destination_, key + print_graph(region_.graph), [this] {
              return emit_cuda(region_.graph, plan_.schedule, destination_.code.architecture,
                               region_.is_gated);
            }};
  }

  const CudaDestination& destination_;
  Region region_;
  GpuPlan plan_;
};

class CudaBackend : public Backend {
 public:
  explicit CudaBackend(const CudaDestination& destination) : destination_(destination) {}

  std::string name() const override { return fmt::format("sm_{}", destination_.code.architecture); }

  bool is_gpu() const override { return true; }

  int64_t reduction_pieces(const Region& region) const override {
    return gpu_reduction_pieces(region, destination_.target);
  }

  std::unique_ptr<PlannedRegion> plan(Region region) const override {
    return std::make_unique<PlannedCudaRegion>(destination_, std::move(region));
  }

  std::unique_ptr<PlannedRegion> plan(NodeStep step) const override {
    return plan_cuda_node(std::move(step), destination_);
  }

 private:
  CudaDestination destination_;
};

CudaDestination destination_for(Device device) {
  return destination_of(Gpu::get(device), Nvrtc::find(CudaDriver::get().version().major));
}

/// There are two for each GPU, so that an NVRTC which failed to load once is not missed for ever.
template <bool kHasNvrtc>
struct BackendOfGpu final : CudaBackend {
  explicit BackendOfGpu(Device device) : CudaBackend(destination_for(device)) {}
};

void check_target_exists(int architecture) {
  if (std::ranges::binary_search(kKnownArchitectures, architecture)) return;
  const Nvrtc* nvrtc = architecture < kOldestArchitecture ? nullptr : Nvrtc::find();
  if (nvrtc != nullptr && nvrtc->abilities().supports(architecture)) return;
  std::string known;
  for (const int number : kKnownArchitectures) known += fmt::format(" sm_{}", number);
  fail("the target sm_{} is not one that tiledag compiles for; these are:{}", architecture, known);
}

}  // namespace

const Backend& cuda_backend(Device device) {
  if (Nvrtc::find(CudaDriver::get().version().major) == nullptr)
    return for_gpu<BackendOfGpu<false>>(device);
  return for_gpu<BackendOfGpu<true>>(device);
}

GpuTarget gpu_target(Device device) { return destination_for(device).target; }

std::unique_ptr<Backend> make_cuda_backend(Device device, const GpuTarget& target) {
  CudaDestination destination = destination_for(device);
  destination.target = target;
  return std::make_unique<CudaBackend>(destination);
}

const Backend& offline_cuda_backend(int architecture) {
  check_target_exists(architecture);
  static ForkSafeMutex mutex;
  static auto& backends = *new std::map<int, CudaBackend>();
  const std::lock_guard lock(mutex);
  const CudaDestination destination = {nullptr, {{}, architecture}, {architecture}};
  return backends.try_emplace(architecture, destination).first->second;
}

}  // namespace tiledag::detail
