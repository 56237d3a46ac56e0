// Contexts, streams, memory and graphs, as an application that has its own would see them.

#include <thread>

#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/runtime/cuda/cuda_streams.h>
#include <tiledag/runtime/cuda/loaded_kernel.h>

#include "fresh_process.h"

namespace tiledag::fresh {
namespace {

using testing::ElementsAre;

uint64_t calls_of(const char* entry_point) {
  return SIMULATOR(tiledag_sim_call_count)(entry_point);
}
uint64_t live_allocations() {
  counters();  // runs the frees that wait on streams
  return SIMULATOR(tiledag_sim_live_allocations)();
}

std::unique_ptr<detail::LoadedKernel> load_incrementer() {
  const char* source = R"(extern "C" __global__ void increment(float* x) { *x += 1; })";
  return std::make_unique<detail::LoadedKernel>(
      detail::Gpu::get(Device::cuda(0)), detail::Nvrtc::get().compile(source, {90}), "increment");
}

void increment(const detail::LoadedKernel& kernel, const Tensor& x, void* stream) {
  void* address = x.data();
  void* parameters[] = {static_cast<void*>(&address)};
  kernel.launch(1, 1, parameters, stream);
}

TEST(CudaLaunch, PtxIsLoadedWhenTheDriverRefusesTheCubin) {
  IN_FRESH_PROCESS();
  EXPECT_THAT(download(scaling_kernel()({upload({1, 2, 3})}, {2.f})[0]), ElementsAre(2, 4, 6));
  EXPECT_EQ(calls_of("cuModuleLoadDataEx"), 2);
  EXPECT_EQ(counters().module_loads, 1);
}

TEST(CudaLaunch, TheGpuDecidesTheTarget) {
  IN_FRESH_PROCESS("TILEDAG_SIM_ARCH=75");
  const Tensor x = upload({1, 2, 3});
  EXPECT_EQ(scaling_kernel().plan({x}).target, "sm_75");
  EXPECT_THAT(download(scaling_kernel()({x}, {2.f})[0]), ElementsAre(2, 4, 6));
}

TEST(CudaLaunch, AWarmCallOnlyLaunches) {
  IN_FRESH_PROCESS();
  make_current(0);
  void* const stream = new_stream();
  const Kernel kernel = scaling_kernel();
  const Tensor x = upload({1, 2, 3});
  kernel.into({x}, {x}, {2.f}, {.stream = stream});
  SIMULATOR(tiledag_sim_reset)();

  kernel.into({x}, {x}, {5.f}, {.stream = stream});
  const TiledagSimCounters warm = counters();
  EXPECT_EQ(warm.launches, 1);
  EXPECT_EQ(warm.allocations + warm.frees + warm.synchronizations + warm.module_loads, 0);
  EXPECT_EQ(calls_of("cuCtxPushCurrent"), 0);
  EXPECT_THAT(download(x, stream), ElementsAre(10, 20, 30));
}

TEST(CudaLaunch, PrepareLeavesNothingForTheFirstCallToLoad) {
  IN_FRESH_PROCESS();
  const Kernel kernel = fuse([](const Value& x) { return x + x; });
  const Tensor x = upload({1, 2, 3});
  kernel.prepare({x});
  EXPECT_EQ(counters().module_loads, 1);
  EXPECT_THAT(download(kernel({x})[0]), ElementsAre(2, 4, 6));
  EXPECT_EQ(counters().module_loads, 1);
}

TEST(CudaLaunch, WorkAndMemoryFollowTheCallersStream) {
  IN_FRESH_PROCESS();
  make_current(0);
  void* const stream = new_stream();
  const Kernel kernel = scaling_kernel();
  {
    Tensor x = upload({1, 2, 3}, Device::cuda(0), stream);
    SIMULATOR(tiledag_sim_reset)();
    // Each input is released while the kernel that reads it is still waiting.
    for (int i = 0; i < 3; ++i) x = kernel({x}, {2.f}, {.stream = stream})[0];
    EXPECT_EQ(calls_of("cuStreamSynchronize"), 0);
    EXPECT_THAT(download(x, stream), ElementsAre(8, 16, 24));
  }
  EXPECT_EQ(live_allocations(), 0);
}

TEST(CudaLaunch, TheCallersContextIsLeftAsItWas) {
  IN_FRESH_PROCESS("TILEDAG_SIM_DEVICES=2");
  const auto work = [] { return download(scaling_kernel()({upload({1, 2})}, {3.f})[0]); };
  EXPECT_THAT(work(), ElementsAre(3, 6));
  EXPECT_EQ(current_context(), nullptr);
  void* const other = make_current(1);
  EXPECT_THAT(work(), ElementsAre(3, 6));
  EXPECT_EQ(current_context(), other);
}

TEST(CudaLaunch, SeveralGpusShareOneCompile) {
  IN_FRESH_PROCESS("TILEDAG_SIM_DEVICES=2", "TILEDAG_CACHE=0");
  const Kernel kernel = scaling_kernel();
  const Tensor first = kernel({upload({1, 2, 3})}, {2.f})[0];
  const Tensor second = kernel({first.to(Device::cuda(1))}, {10.f})[0];
  EXPECT_EQ(second.device(), Device::cuda(1));
  EXPECT_THAT(download(second), ElementsAre(20, 40, 60));
  EXPECT_EQ(detail::compile_count(), 1);
  EXPECT_EQ(counters().module_loads, 2);
  EXPECT_THAT([&] { kernel.into({first}, {second}, {1.f}); }, is_refused_with("cuda:0", "cuda:1"));
}

TEST(CudaLaunch, ThreadsWithNoContextCanShareAKernel) {
  IN_FRESH_PROCESS("TILEDAG_SIM_DEVICES=2");
  const Kernel kernel = scaling_kernel();
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int i = 0; i < 6; ++i) {
    threads.emplace_back([&, i] {
      const Tensor x = upload({1, 2}, Device::cuda(i % 2));
      for (int round = 0; round < 20; ++round) {
        EXPECT_THAT(download(kernel({x}, {1.f * i})[0]), ElementsAre(i, 2 * i));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(counters().module_loads, 2);
}

TEST(CudaLaunch, AGpuWithNoMemoryPoolsWorksToo) {
  IN_FRESH_PROCESS("TILEDAG_SIM_POOLS=0");
  EXPECT_THAT(download(scaling_kernel()({upload({1, 2, 3})}, {2.f})[0]), ElementsAre(2, 4, 6));
  EXPECT_EQ(calls_of("cuMemAlloc"), 2);
  EXPECT_EQ(live_allocations(), 0);
}

TEST(CudaLaunch, EmptyTensorsLaunchNothing) {
  IN_FRESH_PROCESS();
  EXPECT_THAT(download(scaling_kernel()({upload({})}, {2.f})[0]), ElementsAre());
  EXPECT_EQ(counters().launches, 0);
}

TEST(CudaLaunch, TensorsAndKernelsMayBeStatic) {
  IN_FRESH_PROCESS();
  // Made before the runtime's own state, so destroyed after it.
  static std::vector<Kernel> kernels;
  static std::vector<Tensor> tensors;
  kernels = {scaling_kernel()};
  tensors = kernels[0]({upload({1, 2, 3})}, {2.f});
  EXPECT_THAT(download(tensors[0]), ElementsAre(2, 4, 6));
}

TEST(CudaLaunch, ADriverThatHasShutDownIsNotAskedToFree) {
  IN_FRESH_PROCESS();
  {
    const Tensor x = upload({1});
    SIMULATOR(tiledag_sim_fail_call)("cuCtxGetCurrent", 1, /*CUDA_ERROR_DEINITIALIZED*/ 4);
  }
  EXPECT_EQ(calls_of("cuMemFreeAsync"), 0);
}

TEST(CudaLaunch, EventsTimeTheWorkBetweenThem) {
  IN_FRESH_PROCESS();
  const Device gpu = Device::cuda(0);
  const Tensor from = upload({1, 2});
  const Tensor to = upload({0, 0});
  const double seconds = detail::cuda_seconds(
      gpu, nullptr, [&] { detail::cuda_enqueue_copy(gpu, to.data(), from.data(), 8, nullptr); });
  EXPECT_GT(seconds, 0);
  EXPECT_EQ(calls_of("cuEventDestroy"), 2);
  EXPECT_THAT(download(to), ElementsAre(1, 2));
}

TEST(CudaGraphs, EvenAFirstCallCanBeCaptured) {
  IN_FRESH_PROCESS();
  make_current(0);
  void* const stream = new_stream(/*blocking=*/true);
  const Tensor x = upload({1, 2, 3});
  begin_capture(stream);
  scaling_kernel().into({x}, {x}, {2.f}, {.stream = stream});
  void* const graph = end_capture(stream);
  EXPECT_THAT(download(x, stream), ElementsAre(1, 2, 3));
  for (int i = 0; i < 3; ++i) call_driver("cuGraphLaunch", graph, stream);
  EXPECT_THAT(download(x, stream), ElementsAre(8, 16, 24));
}

TEST(CudaGraphs, AnIntermediateResultBelongsToTheGraph) {
  IN_FRESH_PROCESS();
  make_current(0);
  void* const stream = new_stream();
  const Kernel kernel = scaling_kernel();
  const Tensor x = upload({1, 2, 3});
  begin_capture(stream);
  kernel.into({x}, kernel({x}, {2.f}, {.stream = stream}), {5.f}, {.stream = stream});
  void* const graph = end_capture(stream);
  for (int i = 0; i < 2; ++i) call_driver("cuGraphLaunch", graph, stream);
  EXPECT_THAT(download(x, stream), ElementsAre(100, 200, 300));
}

TEST(CudaGraphs, ATensorThatDiesDuringACaptureIsFreedAfterIt) {
  IN_FRESH_PROCESS();
  make_current(0);
  void* const stream = new_stream(/*blocking=*/true);
  std::vector<Tensor> old = {upload({1}, Device::cuda(0), stream), upload({2})};
  begin_capture(stream);
  old.clear();
  end_capture(stream);
  EXPECT_EQ(live_allocations(), 2);
  upload({3}, Device::cuda(0), stream);
  upload({4});
  EXPECT_EQ(live_allocations(), 0);
}

TEST(CudaGraphs, ACopyIsRefusedAndTheCaptureSurvives) {
  IN_FRESH_PROCESS();
  make_current(0);
  void* const stream = new_stream();
  const Tensor x = upload({1});
  begin_capture(stream);
  EXPECT_THAT([&] { download(x, stream); }, is_refused_with("before the capture begins"));
  EXPECT_NE(end_capture(stream), nullptr);
}

TEST(CudaGraphs, OnlyModulesThatWereNeverCapturedAreUnloaded) {
  IN_FRESH_PROCESS();
  make_current(0);
  void* const stream = new_stream();
  const Tensor x = upload({0});
  auto captured = load_incrementer();
  auto plain = load_incrementer();
  increment(*captured, x, stream);
  increment(*plain, x, stream);

  begin_capture(stream);
  plain.reset();
  increment(*captured, x, stream);
  captured.reset();
  increment(*load_incrementer(), x, stream);
  EXPECT_EQ(calls_of("cuModuleUnload"), 0);
  void* const graph = end_capture(stream);

  increment(*load_incrementer(), x, stream);
  EXPECT_EQ(calls_of("cuModuleUnload"), 1);
  call_driver("cuGraphLaunch", graph, stream);
  EXPECT_THAT(download(x, stream), ElementsAre(5));
}

}  // namespace
}  // namespace tiledag::fresh
