#include <tiledag/runtime/cuda/driver.h>

#include <string_view>

#include <tiledag/base/fail.h>
#include <tiledag/runtime/process/process.h>

namespace tiledag::detail {
namespace {

constexpr std::string_view kAfterFault =
    "A kernel faulted, perhaps an earlier one. Check that each view on a GPU describes live memory "
    "of that GPU; the process must then start again";

constexpr std::string_view kAfterFork =
    "CUDA does not survive fork: start such a process with exec or spawn";

constexpr struct {
  cu::Result result;
  std::string_view text;
} kDriverAdvice[] = {
    {cu::kOutOfMemory, "Free some of the GPU's memory; nvidia-smi shows what holds it"},
    {cu::kNotInitialized, kAfterFork},
    {cu::kStubLibrary,
     "This is the toolkit's stub, and no driver: take its stubs folder off LD_LIBRARY_PATH"},
    {cu::kDeviceUnavailable, "Another process may hold the GPU in exclusive mode: see nvidia-smi"},
    {cu::kNoDevice,
     "Check that nvidia-smi lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it"},
    {cu::kJitCompilerNotFound, "Install the driver's libnvidia-ptxjitcompiler"},
    {cu::kUnsupportedPtxVersion, "Update the driver, or set TILEDAG_NVRTC to an older NVRTC"},
    {cu::kInvalidHandle, "Check that the stream is alive, and belongs to the tensors' GPU"},
    {cu::kIllegalAddress, kAfterFault},
    {cu::kMisalignedAddress, kAfterFault},
    {cu::kLaunchFailed, kAfterFault},
    {cu::kDriverMismatch,
     "The driver's library and its kernel module differ: reboot after an update"},
    {cu::kCaptureUnsupported, "A stream is being captured: copy tensors before the capture begins"},
    {cu::kCaptureImplicit, "A stream is being captured: pass that stream to the call"},
};

void* open_driver() {
  const std::string chosen = environment_value("TILEDAG_CUDA_DRIVER");
  void* const library = dlopen(chosen.empty() ? "libcuda.so.1" : chosen.c_str(), RTLD_LAZY);
  if (library != nullptr) return library;
  if (!chosen.empty()) {
    fail("cannot load the CUDA driver that TILEDAG_CUDA_DRIVER names ({}): correct or unset it",
         dlerror());
  }
  fail(
      "there is no CUDA driver ({}): install NVIDIA's driver, or set TILEDAG_CUDA_DRIVER to the "
      "path of libcuda.so.1. A container must be started with access to the GPU",
      dlerror());
}

}  // namespace

const CudaDriver& CudaDriver::get() {
  static const CudaDriver* const driver = new CudaDriver();
  driver->refuse_if_inherited();
  return *driver;
}

void CudaDriver::refuse_if_inherited() const {
  if (is_inherited())
    fail("cannot use a GPU: this process was forked from one that had used it. {}", kAfterFork);
}

CudaDriver::CudaDriver() {
  void* const library = open_driver();
  const char* missing = nullptr;
#define TILEDAG_ROW(member, official, suffix, parameters) \
  if (!find_symbol(library, #official suffix, member)) missing = #official suffix;
  TILEDAG_CUDA_FUNCTIONS(TILEDAG_ROW)
#undef TILEDAG_ROW
  if (get_version == nullptr) {
    fail(
        "the library that was loaded is not a CUDA driver: set TILEDAG_CUDA_DRIVER to the path of "
        "libcuda.so.1, or unset it");
  }
  path_ = library_path_of(reinterpret_cast<const void*>(get_version));

  // An old driver lacks entry points too, but its age is the better message.
  int number = 0;
  check(get_version(&number), "use the CUDA driver");
  version_ = {number / 1000, number % 1000 / 10};
  if (version_ < kOldestCuda) {
    fail("the driver {} supports CUDA {}, but tiledag needs {} or later: update NVIDIA's driver",
         path_, version_.text(), kOldestCuda.text());
  }
  if (missing != nullptr) fail("the driver {} has no {}: update NVIDIA's driver", path_, missing);

  check(init(0), "start the CUDA driver");
  check(device_count(&gpu_count_), "count the GPUs");
  if (gpu_count_ == 0) fail_with(cu::kNoDevice, "find a GPU");
}

std::string CudaDriver::explain(cu::Result result) const {
  const auto ask = [&](auto* function) -> std::string_view {
    const char* text = nullptr;
    return function != nullptr && function(result, &text) == cu::kSuccess ? text : "";
  };
  std::string text(ask(get_error_name));
  if (text.empty()) text = fmt::format("CUDA error {}", static_cast<unsigned>(result));
  if (const auto meaning = ask(get_error_string); !meaning.empty()) {
    text += fmt::format(" ({})", meaning);
  }
  for (const auto& advice : kDriverAdvice) {
    if (advice.result == result) text += fmt::format(". {}", advice.text);
  }
  return text;
}

void CudaDriver::fail_with(cu::Result result, const char* action) const {
  fail("cannot {}: {}", action, explain(result));
}

}  // namespace tiledag::detail
