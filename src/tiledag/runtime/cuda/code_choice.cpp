#include <tiledag/runtime/cuda/code_choice.h>

#include <algorithm>

#include <tiledag/base/fail.h>

namespace tiledag::detail {

bool NvrtcAbilities::supports(int architecture) const {
  return std::ranges::binary_search(architectures, architecture);
}

// A cubin runs on the later GPUs of its generation, under any driver of NVRTC's major release. PTX
// runs on every later GPU, but only under a driver as new as NVRTC.
CodeChoice choose_code(const NvrtcAbilities& nvrtc, CudaVersion driver, int gpu_architecture) {
  if (driver.major < nvrtc.version.major) {
    fail(
        "the driver supports CUDA {}, and cannot load what NVRTC {} makes: update the driver, or "
        "run pip install {}",
        driver.text(), nvrtc.version.text(), nvrtc_wheel(driver.major));
  }
  const auto later = std::ranges::upper_bound(nvrtc.architectures, gpu_architecture);
  if (later == nvrtc.architectures.begin()) {
    fail("NVRTC {} no longer compiles for sm_{}: set TILEDAG_NVRTC to an older one",
         nvrtc.version.text(), gpu_architecture);
  }
  const int architecture = later[-1];
  const bool cubin = architecture / 10 == gpu_architecture / 10;
  if (!cubin && driver < nvrtc.version) {
    fail(
        "NVRTC {} makes no cubin for sm_{}, and the driver, of CUDA {}, is too old for its PTX: "
        "update the driver",
        nvrtc.version.text(), gpu_architecture, driver.text());
  }
  return {architecture, cubin};
}

std::string_view nvrtc_wheel(int major) {
  return major == 12 ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc";
}

}  // namespace tiledag::detail
