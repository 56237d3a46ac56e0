#include <tiledag/runtime/cuda/cuda_backend.h>

#include <algorithm>
#include <map>

#include <tiledag/codegen/cuda/emit_cuda.h>
#include <tiledag/dag/fail.h>
#include <tiledag/dag/graph_text.h>
#include <tiledag/runtime/code_cache.h>
#include <tiledag/runtime/cuda/loaded_kernel.h>
#include <tiledag/runtime/cuda/nvdisasm.h>
#include <tiledag/tiling/gpu/gpu_planner.h>

namespace tiledag::detail {
namespace {

// These can be planned for even where there is no NVRTC to ask.
constexpr int kKnownArchitectures[] = {75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 110, 120, 121};
constexpr CudaVersion kFirstWithLargeParameters = {12, 1};
constexpr int kSmallParameterBytes = 4096;

// What a back end plans and compiles for.
struct CudaDestination {
  const Gpu* gpu = nullptr;
  GpuTarget target;
  CodeChoice code;

  int driver_major() const { return gpu ? gpu->driver.version().major : kNewestCudaMajor; }
};

CudaDestination destination_of(const Gpu& gpu) {
  check_architecture(gpu.properties);
  CudaVersion oldest = gpu.driver.version();
  CudaDestination destination = {&gpu, {}, {gpu.properties.architecture}};
  if (const Nvrtc* nvrtc = Nvrtc::find(destination.driver_major())) {
    destination.code = choose_code(nvrtc->abilities(), oldest, gpu.properties.architecture);
    oldest = std::min(oldest, nvrtc->abilities().version);
  }
  destination.target.architecture = destination.code.architecture;
  destination.target.multiprocessors = gpu.properties.multiprocessors;
  destination.target.shared_bytes = gpu.properties.shared_bytes;
  if (oldest < kFirstWithLargeParameters) destination.target.parameter_bytes = kSmallParameterBytes;
  return destination;
}

struct CompiledCuda {
  std::string entry;
  CudaImage image;
};

class CudaLauncher final : public Launcher {
 public:
  CudaLauncher(std::shared_ptr<const LoadedKernel> kernel, const Region& region,
               const GpuPlan& plan)
      : kernel_(std::move(kernel)),
        operand_count_(region.operands.size()),
        scalar_count_(region.scalars.size()),
        blocks_(plan.blocks),
        threads_(plan.threads),
        tiling_(plan.tiling) {
    if (operand_count_ + scalar_count_ >= kMaxGpuParameters) internal_error("too many parameters");
  }

  void launch(void* const* operands, const uint64_t* scalars, void* stream) const override {
    const void* parameters[kMaxGpuParameters];
    const void** next = parameters;
    for (size_t i = 0; i < operand_count_; ++i) *next++ = static_cast<const void*>(operands + i);
    for (size_t i = 0; i < scalar_count_; ++i) *next++ = scalars + i;
    *next = tiling_.data();
    kernel_->launch(blocks_, threads_, const_cast<void**>(parameters), stream);
  }

 private:
  std::shared_ptr<const LoadedKernel> kernel_;
  size_t operand_count_;
  size_t scalar_count_;
  uint32_t blocks_;
  uint32_t threads_;
  std::vector<uint8_t> tiling_;
};

class PlannedCudaRegion final : public PlannedRegion {
 public:
  PlannedCudaRegion(const CudaDestination& destination, Region region, const Overrides& overrides)
      : destination_(destination),
        region_(std::move(region)),
        plan_(plan_for_gpu(region_, destination.target, overrides)) {}

  Plan::Step describe() const override {
    Plan::Step step = {std::string(schedule_name(plan_.schedule.kind)), plan_.reason,
                       plan_.details};
    const CodeChoice code = destination_.code;
    const Nvrtc* nvrtc = Nvrtc::find(destination_.driver_major());
    if (nvrtc != nullptr && code.cubin && nvrtc->abilities().supports(code.architecture)) {
      const KernelResources resources = resources_of(compiled()->image);
      step.details.emplace_back("registers", std::to_string(resources.registers));
      step.details.emplace_back("spills", fmt::format("{} bytes", resources.spilled_bytes));
      if (resources.stack_bytes > 0) {
        step.details.emplace_back("stack", fmt::format("{} bytes", resources.stack_bytes));
      }
    }
    return step;
  }

  std::string inspect(Stage stage) const override {
    if (stage == Stage::cuda) return source().text;
    if (stage == Stage::ptx) return compiled()->image.ptx;
    if (stage != Stage::sass) internal_error("a GPU was asked for a stage that it does not have");
    if (!destination_.code.cubin) {
      fail("NVRTC makes only PTX for this GPU, so there is no SASS to show: install a newer NVRTC");
    }
    return disassemble(compiled()->image.cubin);
  }

  std::unique_ptr<Launcher> compile() const override {
    const Gpu* gpu = destination_.gpu;
    if (gpu == nullptr) {
      compiled();
      return nullptr;
    }
    const auto kernel = cached_code(to_string(gpu->device) + " " + key(), [&] {
      const std::shared_ptr<const CompiledCuda> code = compiled();
      return std::make_shared<const LoadedKernel>(*gpu, code->image, code->entry);
    });
    return std::make_unique<CudaLauncher>(std::static_pointer_cast<const LoadedKernel>(kernel),
                                          region_, plan_);
  }

 private:
  CudaSource source() const {
    return emit_cuda(region_.graph, plan_.schedule, destination_.code.architecture);
  }

  std::string key() const {
    return fmt::format("{}_{}\n{}\n{}", destination_.code.cubin ? "sm" : "compute",
                       destination_.code.architecture, plan_.schedule.key(),
                       print_graph(region_.graph));
  }

  std::shared_ptr<const CompiledCuda> compiled() const {
    const Nvrtc& nvrtc = Nvrtc::get(destination_.driver_major());
    const auto code = cached_code(nvrtc.path() + " " + key(), [&] {
      CudaSource cuda = source();
      return std::make_shared<const CompiledCuda>(
          CompiledCuda{std::move(cuda.entry), nvrtc.compile(cuda.text, destination_.code)});
    });
    return std::static_pointer_cast<const CompiledCuda>(code);
  }

  const CudaDestination& destination_;
  Region region_;
  GpuPlan plan_;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(Device device) : destination_(destination_of(Gpu::get(device))) {}
  explicit CudaBackend(int architecture)
      : destination_{nullptr, {.architecture = architecture}, {architecture}} {}

  std::string name() const override { return fmt::format("sm_{}", destination_.code.architecture); }

  int64_t reduction_pieces(const Region& region, const Overrides& overrides) const override {
    return gpu_reduction_pieces(region, destination_.target, overrides);
  }

  std::unique_ptr<PlannedRegion> plan(Region region, const Overrides& overrides) const override {
    return std::make_unique<PlannedCudaRegion>(destination_, std::move(region), overrides);
  }

 private:
  CudaDestination destination_;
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

const Backend& cuda_backend(Device device) { return for_gpu<CudaBackend>(device); }

const Backend& offline_cuda_backend(int architecture) {
  check_target_exists(architecture);
  static std::mutex mutex;
  static auto& backends = *new std::map<int, CudaBackend>();
  const std::lock_guard lock(mutex);
  return backends.try_emplace(architecture, architecture).first->second;
}

}  // namespace tiledag::detail
