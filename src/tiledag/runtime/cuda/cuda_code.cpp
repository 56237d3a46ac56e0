#include <tiledag/runtime/cuda/cuda_code.h>

#include <tiledag/base/fail.h>
#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/runtime/cuda/toolkit.h>
#include <tiledag/tiling/gpu/gpu_planner.h>

namespace tiledag::detail {
namespace {

class CudaLauncher final : public Launcher {
 public:
  CudaLauncher(std::shared_ptr<const LoadedKernel> kernel, CudaLaunch launch)
      : kernel_(std::move(kernel)), launch_(std::move(launch)) {
    if (launch_.address_count + launch_.scalar_count >= kMaxGpuParameters)
      internal_error("too many parameters");
  }

  void launch(void* const* operands, const uint64_t* scalars, void* stream) const override {
    const void* parameters[kMaxGpuParameters];
    const void** next = parameters;
    for (size_t i = 0; i < launch_.address_count; ++i)
      *next++ = static_cast<const void*>(operands + i);
    for (size_t i = 0; i < launch_.scalar_count; ++i) *next++ = scalars + i;
    *next = launch_.params.data();
    kernel_->launch(launch_.grid, launch_.threads, launch_.shared_bytes,
                    const_cast<void**>(parameters), stream);
  }

 private:
  std::shared_ptr<const LoadedKernel> kernel_;
  CudaLaunch launch_;
};

}  // namespace

CudaCode::CudaCode(const CudaDestination& destination, std::function<std::string()> key,
                   std::function<CudaSource()> source, CudaLaunch launch, Plan::Step description)
    : destination_(destination),
      key_(std::move(key)),
      source_(std::move(source)),
      launch_(std::move(launch)),
      description_(std::move(description)) {}

std::string CudaCode::whole_key() const {
  const CodeChoice code = destination_.code;
  return fmt::format("{}_{}\n{}", code.cubin ? "sm" : "compute", code.architecture, key_());
}

Plan::Step CudaCode::describe() const {
  Plan::Step step = description_;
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

std::string CudaCode::inspect(Stage stage) const {
  if (stage == Stage::cuda) return source_().text;
  if (stage == Stage::ptx) return compiled()->image.ptx;
  if (stage != Stage::sass) internal_error("a GPU was asked for a stage that it does not have");
  if (!destination_.code.cubin) {
    fail("NVRTC makes only PTX for this GPU, so there is no SASS to show: install a newer NVRTC");
  }
  return disassemble(compiled()->image.cubin);
}

std::unique_ptr<Launcher> CudaCode::compile() const {
  const Gpu* gpu = destination_.gpu;
  if (gpu == nullptr) {
    compiled();
    return nullptr;
  }
  const auto kernel = cached_code(to_string(gpu->device) + " " + whole_key(), [&] {
    const std::shared_ptr<const Compiled> code = compiled();
    return std::make_shared<const LoadedKernel>(*gpu, code->image, code->entry);
  });
  return std::make_unique<CudaLauncher>(std::static_pointer_cast<const LoadedKernel>(kernel),
                                        launch_);
}

std::shared_ptr<const CudaCode::Compiled> CudaCode::compiled() const {
  const Nvrtc& nvrtc = Nvrtc::get(destination_.driver_major());
  const auto code = cached_code(nvrtc.path() + " " + whole_key(), [&] {
    CudaSource cuda = source_();
    return std::make_shared<const Compiled>(
        Compiled{std::move(cuda.entry), nvrtc.compile(cuda.text, destination_.code)});
  });
  return std::static_pointer_cast<const Compiled>(code);
}

}  // namespace tiledag::detail
