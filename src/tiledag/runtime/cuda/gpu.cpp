#include <tiledag/runtime/cuda/gpu.h>

#include <tiledag/base/fail.h>

namespace tiledag::detail {
namespace {

cu::Result ask_if_capturing(const CudaDriver& driver, cu::Stream stream, bool& is_capturing) {
  cu::CaptureStatus status = cu::kNotCapturing;
  const cu::Result result = driver.capture_status(stream, &status);
  is_capturing = result == cu::kCaptureImplicit || status != cu::kNotCapturing;
  return is_capturing ? cu::kSuccess : result;
}

}  // namespace

GpuProperties query_gpu(Device device) {
  const CudaDriver& driver = CudaDriver::get();
  if (device.index() >= driver.gpu_count()) {
    fail(
        "there is no {}: the driver shows {} GPU{}, numbered from 0. CUDA_VISIBLE_DEVICES may hide "
        "others",
        to_string(device), driver.gpu_count(), driver.gpu_count() == 1 ? "" : "s");
  }
  const auto check = [&](cu::Result result) { driver.check(result, "query the GPU"); };
  GpuProperties gpu;
  check(driver.device_get(&gpu.handle, device.index()));
  const auto attribute = [&](cu::DeviceAttribute which) {
    int value = 0;
    check(driver.device_attribute(&value, which, gpu.handle));
    return value;
  };
  char name[256] = {};
  check(driver.device_name(name, sizeof name - 1, gpu.handle));
  size_t memory_bytes = 0;
  check(driver.device_memory(&memory_bytes, gpu.handle));

  gpu.name = name;
  gpu.architecture = attribute(cu::kMajor) * 10 + attribute(cu::kMinor);
  gpu.multiprocessors = attribute(cu::kMultiprocessors);
  gpu.shared_bytes = attribute(cu::kMostShared);
  gpu.memory_bytes = static_cast<int64_t>(memory_bytes);
  gpu.has_memory_pools = attribute(cu::kHasMemoryPools) != 0;
  return gpu;
}

void check_architecture(const GpuProperties& gpu) {
  if (gpu.architecture < kOldestArchitecture) {
    fail("{} is sm_{}, but tiledag needs sm_{} or later: use a newer GPU, or the CPU", gpu.name,
         gpu.architecture, kOldestArchitecture);
  }
}

Gpu::Gpu(Device device) : driver(CudaDriver::get()), device(device), properties(query_gpu(device)) {
  driver.check(driver.retain_primary_context(&context, properties.handle), "open the GPU");
}

bool Gpu::is_capturing(cu::Stream stream) const {
  bool answer = false;
  driver.check(ask_if_capturing(driver, stream, answer), "use the stream");
  return answer;
}

bool Gpu::is_capturing(cu::Stream stream, std::nothrow_t) const noexcept {
  bool answer = false;
  insist([&] { return ask_if_capturing(driver, stream, answer); });
  return answer;
}

ContextScope::ContextScope(const Gpu& gpu, std::nothrow_t) noexcept : driver_(gpu.driver) {
  if (driver_.is_inherited()) return;
  cu::Context current = nullptr;
  result_ = insist([&] { return driver_.current_context(&current); });
  if (!entered() || current == gpu.context) return;
  result_ = insist([&] { return driver_.push_context(gpu.context); });
  pushed_ = entered();
}

ContextScope::ContextScope(const Gpu& gpu) : ContextScope(gpu, std::nothrow) {
  if (entered()) return;
  driver_.refuse_if_inherited();
  driver_.check(result_, "use the GPU");
}

ContextScope::~ContextScope() {
  cu::Context ours = nullptr;
  if (pushed_) insist([&] { return driver_.pop_context(&ours); });
}

bool RelaxedCapture::exchange() {
  return insist([&] { return driver_.exchange_capture_mode(&mode_); }) == cu::kSuccess;
}

}  // namespace tiledag::detail
