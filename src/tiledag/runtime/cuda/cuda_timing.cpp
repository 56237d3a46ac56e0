#include <tiledag/runtime/cuda/cuda_timing.h>

#include <memory>

#include <tiledag/runtime/cuda/gpu.h>

namespace tiledag::detail {

void cuda_synchronize(Device device, void* stream) {
  const Gpu& gpu = Gpu::get(device);
  const ContextScope scope(gpu);
  gpu.driver.check(gpu.driver.synchronize(as_stream(stream)), "wait for the GPU");
}

double cuda_seconds(Device device, void* stream, const std::function<void()>& enqueue) {
  const Gpu& gpu = Gpu::get(device);
  const CudaDriver& driver = gpu.driver;
  const ContextScope scope(gpu);
  const auto check = [&](cu::Result result) { driver.check(result, "time the GPU's work"); };
  const auto make_event = [&] {
    cu::Event event = nullptr;
    check(driver.create_event(&event, 0));
    return std::unique_ptr<cu::OpaqueEvent, decltype(driver.destroy_event)>(event,
                                                                            driver.destroy_event);
  };

  const auto start = make_event();
  const auto end = make_event();
  check(driver.record_event(start.get(), as_stream(stream)));
  enqueue();
  check(driver.record_event(end.get(), as_stream(stream)));
  check(driver.wait_for_event(end.get()));
  float milliseconds = 0;
  check(driver.elapsed_milliseconds(&milliseconds, start.get(), end.get()));
  return milliseconds * 1e-3;
}

void cuda_enqueue_copy(Device device, void* to, const void* from, int64_t bytes, void* stream) {
  const Gpu& gpu = Gpu::get(device);
  const ContextScope scope(gpu);
  gpu.driver.check(
      gpu.driver.copy_on_device(as_address(to), as_address(from), bytes, as_stream(stream)),
      "copy on the GPU");
}

}  // namespace tiledag::detail
