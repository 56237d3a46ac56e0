// What the runtime assumes of a real driver, as an application with its own streams would meet it.

#include <future>

#include <fmt/core.h>

#include <tiledag/runtime/cuda/cuda_memory.h>
#include <tiledag/runtime/cuda/gpu.h>
#include <tiledag/runtime/cuda/loaded_kernel.h>
#include <tiledag/runtime/process/process.h>
#include <tiledag/tiledag.h>

#include "gpu_check/checks.h"

namespace tiledag::test {
namespace {

// The arguments must have the parameters' types.
template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  const detail::CudaDriver& driver = detail::CudaDriver::get();
  detail::cu::Result (*function)(Arguments...) = nullptr;
  if (!detail::find_symbol(dlopen(driver.path().c_str(), RTLD_LAZY), name, function)) {
    throw std::runtime_error(fmt::format("the driver has no {}", name));
  }
  const detail::ContextScope scope(detail::Gpu::get(Device::cuda(0)));
  driver.check(function(arguments...), name);
}

// It is not ordered with the default stream, and is never destroyed.
void* new_stream() {
  void* stream = nullptr;
  call_driver("cuStreamCreate", &stream, /*not blocking*/ 1U);
  return stream;
}

Tensor ones_on(Device device, void* stream) {
  const std::vector<float> ones(1000, 1.f);
  return Tensor::view(ones.data(), {std::ssize(ones)}).to(device, stream);
}

std::string unless_all_are(float expected, const Tensor& tensor, void* stream) {
  const Tensor host = tensor.to(Device::cpu(), stream);
  for (const float value : std::span(host.data<const float>(), host.size())) {
    if (value != expected) return fmt::format("an element is {}, not {}", value, expected);
  }
  return "";
}

std::string check_stream_order(const ScheduleTally&) {
  void* const stream = new_stream();
  const Kernel add_one = fuse([](const Value& x) { return x + 1; });
  Tensor x = ones_on(Device::cuda(0), stream);
  for (int i = 0; i < 200; ++i) x = add_one({x}, {}, {.stream = stream})[0];
  return unless_all_are(201, x, stream);
}

/// Gives an executable graph.
void* captured(void* stream, const std::function<void()>& work) {
  void* graph = nullptr;
  void* executable = nullptr;
  call_driver("cuStreamBeginCapture_v2", stream, /*global*/ 0);
  work();
  call_driver("cuStreamEndCapture", stream, &graph);
  call_driver("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
  return executable;
}

// The kernel is compiled and loaded inside the capture, and its temporary belongs to the graph.
std::string check_capture(const ScheduleTally&) {
  void* const stream = new_stream();
  const CallOptions options = {.stream = stream};
  const Tensor x = ones_on(Device::cuda(0), stream);
  void* const graph = captured(stream, [&] {
    const Kernel triple = fuse([](const Value& x) { return x * 3; });
    triple.into({x}, triple({x}, {}, options), {}, options);
  });
  for (int i = 0; i < 2; ++i) call_driver("cuGraphLaunch", graph, stream);
  return unless_all_are(81, x, stream);
}

// With one mask for all replays, half the elements would survive them.
std::string check_replayed_noise(const ScheduleTally&) {
  void* const stream = new_stream();
  const Tensor x = ones_on(Device::cuda(0), stream);
  void* const graph = captured(stream, [&] { ops::dropout.into(x, x, {.stream = stream}); });
  for (int i = 0; i < 50; ++i) call_driver("cuGraphLaunch", graph, stream);
  return unless_all_are(0, x, stream);
}

// The record of faults is mapped inside the capture, and a kernel writes it across the bus.
std::string check_recorded_fault(const ScheduleTally&) {
  void* const stream = new_stream();
  const Tensor x = ones_on(Device::cuda(0), stream);
  const float negative = -2;
  const Tensor limit = Tensor::view(&negative, {}).to(Device::cuda(0), stream);
  void* const graph =
      captured(stream, [&] { ops::softshrink.into(x, x, limit, {.stream = stream}); });
  call_driver("cuGraphLaunch", graph, stream);
  try {
    x.to(Device::cpu(), stream);
  } catch (const Error& error) {
    if (!std::string_view(error.what())
             .starts_with("softshrink: lambd must be 0 or more, but is -2"))
      throw;
    return unless_all_are(1, x, stream);
  }
  return "the fault was not raised";
}

// Unloading a module waits for the GPU, which must not break a capture that tiledag cannot see.
std::string check_eviction_beside_capture(const ScheduleTally&) {
  void* const stream = new_stream();
  void* const working = new_stream();
  const auto evict_a_module = [&] {
    for (int i = 0; i < 2; ++i) {
      detail::load_source(Device::cuda(0), R"(extern "C" __global__ void idle() {})", "idle")
          ->launch(1, 1, nullptr, working);
    }
  };
  const Tensor x = ones_on(Device::cuda(0), stream);
  void* const graph = captured(stream, [&] {
    ops::add.into(x, x, 1, {.stream = stream});
    evict_a_module();
    std::async(std::launch::async, evict_a_module).get();
  });
  call_driver("cuGraphLaunch", graph, stream);
  return unless_all_are(2, x, stream);
}

std::string check_far_elements(const ScheduleTally&) {
  constexpr int64_t kStride = (int64_t{1} << 32) + 8;
  const Device gpu = Device::cuda(0);
  const Tensor memory = Tensor::empty({kStride + 1}, DType::i8, gpu);
  const int8_t values[] = {5, 7};
  for (int i = 0; i < 2; ++i) {
    detail::cuda_copy(memory.data<int8_t>() + i * kStride, gpu, &values[i], Device::cpu(), 1,
                      nullptr);
  }
  const Tensor x = Tensor::view(memory.data<int8_t>(), {2}, {kStride}, gpu);
  const Tensor y = fuse([](const Value& x) { return -x; })({x})[0].to(Device::cpu());
  const int8_t* negated = y.data<int8_t>();
  if (negated[0] == -5 && negated[1] == -7) return "";
  return fmt::format("the elements are {} and {}, not -5 and -7", +negated[0], +negated[1]);
}

std::string check_every_gpu(const ScheduleTally&) {
  const int count = detail::CudaDriver::get().gpu_count();
  const Kernel add_one = fuse([](const Value& x) { return x + 1; });
  Tensor x = ones_on(Device::cuda(0), nullptr);
  for (int index = 0; index < count; ++index) x = add_one({x.to(Device::cuda(index))})[0];
  return unless_all_are(static_cast<float>(1 + count), x, nullptr);
}

}  // namespace

std::vector<Check> runtime_checks() {
  return {{"runtime: stream order", check_stream_order},
          {"runtime: capture", check_capture},
          {"runtime: noise in a graph", check_replayed_noise},
          {"runtime: a fault in a graph", check_recorded_fault},
          {"runtime: eviction beside a capture", check_eviction_beside_capture},
          {"runtime: elements 2^32 bytes apart", check_far_elements},
          {"runtime: every GPU", check_every_gpu}};
}

}  // namespace tiledag::test
