#include <tiledag/runtime/cuda/loaded_kernel.h>

#include <tiledag/base/fail.h>

namespace tiledag::detail {
namespace {

// The modules of one GPU that nothing will launch again.
class RetiredModules {
 public:
  explicit RetiredModules(Device device) : gpu_(Gpu::get(device)), driver_(gpu_.driver) {}

  void add(std::list<cu::Module>& module) {
    const std::lock_guard lock(mutex_);
    modules_.splice(modules_.end(), module);
    has_any_ = true;
  }

  bool are_many() {
    constexpr size_t kMany = 256;
    const std::lock_guard lock(mutex_);
    return modules_.size() >= kMany;
  }

  // The driver lets a module's running kernels end before it unloads it. No call tells whether any
  // stream is being captured. The default stream knows of those that are ordered with it, whose
  // capture such a wait would break. The others need only that this thread's mode is relaxed.
  void unload_all() {
    if (!has_any_ || gpu_.is_capturing(nullptr)) return;
    const RelaxedCapture relaxed(driver_);
    const std::lock_guard lock(mutex_);
    for (const cu::Module module : modules_) insist([&] { return driver_.unload_module(module); });
    modules_.clear();
    has_any_ = false;
  }

 private:
  const Gpu& gpu_;
  const CudaDriver& driver_;
  ForkSafeMutex mutex_;
  std::list<cu::Module> modules_;
  std::atomic<bool> has_any_ = false;
};

cu::Module load_image(const Gpu& gpu, const CudaImage& image) {
  char log[2048] = {};
  cu::Module module = nullptr;
  const auto load = [&](const std::string& code) {
    cu::JitOption options[] = {cu::kErrorLog, cu::kErrorLogBytes};
    void* values[] = {log, reinterpret_cast<void*>(sizeof log - 1)};
    log[0] = '\0';
    return gpu.driver.load_module(&module, code.c_str(), std::size(options), options, values);
  };
  cu::Result result = image.cubin.empty() ? cu::kNoBinaryForGpu : load(image.cubin);
  if (result == cu::kNoBinaryForGpu) result = load(image.ptx);
  if (result != cu::kSuccess) {
    fail("cannot load a kernel on {}: {}{}{}", to_string(gpu.device), gpu.driver.explain(result),
         log[0] == '\0' ? "" : "\n", +log);
  }
  return module;
}

}  // namespace

LoadedKernel::LoadedKernel(const Gpu& gpu, const CudaImage& image, const std::string& entry)
    : gpu_(gpu) {
  RetiredModules& retired = for_gpu<RetiredModules>(gpu.device);
  const ContextScope scope(gpu);
  // Kernels that are only prepared never come to a first launch.
  if (retired.are_many()) retired.unload_all();
  const RelaxedCapture relaxed(gpu.driver);
  module_.front() = load_image(gpu, image);
  const cu::Result result = gpu.driver.get_function(&function_, module_.front(), entry.c_str());
  if (result != cu::kSuccess) retired.add(module_);
  gpu.driver.check(result, "load a kernel");
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has already opened the driver.
LoadedKernel::~LoadedKernel() {
  if (!was_captured_) for_gpu<RetiredModules>(gpu_.device).add(module_);
}

void LoadedKernel::allow_shared_bytes(uint32_t bytes) const {
  const std::lock_guard lock(allowance_mutex_);
  if (bytes <= allowed_shared_bytes_) return;
  gpu_.driver.check(
      gpu_.driver.set_function_attribute(function_, cu::kDynamicShared, static_cast<int>(bytes)),
      "give a kernel its shared memory");
  allowed_shared_bytes_ = bytes;
}

void LoadedKernel::launch(std::array<uint32_t, 3> grid, uint32_t threads, uint32_t shared_bytes,
                          void** parameters, void* stream) const {
  const ContextScope scope(gpu_);
  if (shared_bytes > allowed_shared_bytes_) allow_shared_bytes(shared_bytes);
  const cu::Stream queue = as_stream(stream);
  if (!was_captured_) {
    // The default stream cannot be captured, so the driver need not be asked about it again.
    const bool is_first = !has_run_;
    if ((queue != nullptr || is_first) && gpu_.is_capturing(queue)) {
      was_captured_ = true;
    } else if (is_first) {
      has_run_ = true;
      for_gpu<RetiredModules>(gpu_.device).unload_all();
    }
  }
  gpu_.driver.check(gpu_.driver.launch(function_, grid[0], grid[1], grid[2], threads, 1, 1,
                                       shared_bytes, queue, parameters, nullptr),
                    "launch a kernel");
}

void* LoadedKernel::variable(const char* name) const {
  const ContextScope scope(gpu_);
  const RelaxedCapture relaxed(gpu_.driver);  // the driver may load the module's data only now
  cu::Address address = 0;
  gpu_.driver.check(gpu_.driver.get_global(&address, nullptr, module_.front(), name),
                    "find a kernel's variable");
  return reinterpret_cast<void*>(address);
}

std::unique_ptr<LoadedKernel> load_source(Device device, const std::string& source,
                                          const std::string& entry) {
  const Gpu& gpu = Gpu::get(device);
  const Nvrtc& nvrtc = Nvrtc::get(gpu.driver.version().major);
  const CodeChoice code =
      choose_code(nvrtc.abilities(), gpu.driver.version(), gpu.properties.architecture);
  return std::make_unique<LoadedKernel>(gpu, nvrtc.compile(source, code), entry);
}

}  // namespace tiledag::detail
