#include <tiledag/runtime/cuda/cuda_report.h>

#include <tiledag/base/fail.h>
#include <tiledag/runtime/cuda/gpu.h>
#include <tiledag/runtime/cuda/nvrtc.h>
#include <tiledag/runtime/cuda/toolkit.h>

namespace tiledag::detail {
namespace {

template <class Describe>
CudaPartReport report_part(Describe describe) {
  try {
    return {true, describe()};
  } catch (const Error& error) {
    return {false, error.what()};
  }
}

GpuReport report_gpu(Device device, CudaVersion driver) {
  GpuReport report;
  try {
    const GpuProperties gpu = query_gpu(device);
    report = {gpu.name, gpu.architecture, gpu.multiprocessors, gpu.memory_bytes, {}};
    check_architecture(gpu);
    choose_code(Nvrtc::get(driver.major).abilities(), driver, gpu.architecture);
  } catch (const Error& error) {
    report.problem = error.what();
  }
  return report;
}

}  // namespace

CudaReport cuda_report() {
  CudaReport report;
  int driver_major = kNewestCudaMajor;
  report.driver = report_part([&] {
    const CudaDriver& driver = CudaDriver::get();
    driver_major = driver.version().major;
    for (int index = 0; index < driver.gpu_count(); ++index) {
      report.gpus.push_back(report_gpu(Device::cuda(index), driver.version()));
    }
    return fmt::format("CUDA {} ({})", driver.version().text(), driver.path());
  });
  report.nvrtc = report_part([&] {
    const Nvrtc& nvrtc = Nvrtc::get(driver_major);
    return fmt::format("{} ({})", nvrtc.abilities().version.text(), nvrtc.path());
  });
  report.nvdisasm = report_part(nvdisasm_path);
  return report;
}

}  // namespace tiledag::detail
