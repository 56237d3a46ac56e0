// What is missing or broken gets an Error that says what to do.

#include <tiledag/runtime/cuda/cuda_report.h>
#include <tiledag/runtime/cuda/nvrtc.h>

#include "fresh_process.h"

namespace tiledag::fresh {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

void use_the_gpu() { download(scaling_kernel()({upload({1, 2, 3})}, {2.f})[0]); }

TEST(CudaMessages, NoDriver) {
  IN_FRESH_PROCESS();
  unsetenv("TILEDAG_CUDA_DRIVER");
  if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) GTEST_SKIP() << "this machine has a driver";
  EXPECT_THAT(use_the_gpu, is_refused_with("no CUDA driver", "install NVIDIA's driver"));
  EXPECT_FALSE(detail::cuda_report().driver.found);
  EXPECT_TRUE(detail::cuda_report().nvrtc.found);
}

TEST(CudaMessages, ADriverPathThatIsWrong) {
  IN_FRESH_PROCESS("TILEDAG_CUDA_DRIVER=/nowhere/libcuda.so");
  EXPECT_THAT(use_the_gpu, is_refused_with("TILEDAG_CUDA_DRIVER", "/nowhere/libcuda.so"));
}

TEST(CudaMessages, ALibraryThatIsNoDriver) {
  IN_FRESH_PROCESS("TILEDAG_CUDA_DRIVER=libm.so.6");
  EXPECT_THAT(use_the_gpu, is_refused_with("not a CUDA driver"));
}

TEST(CudaMessages, TheToolkitsStub) {
#ifdef STUB_DRIVER
  IN_FRESH_PROCESS("TILEDAG_CUDA_DRIVER=" STUB_DRIVER);
  EXPECT_THAT(use_the_gpu, is_refused_with("stub", "LD_LIBRARY_PATH"));
  // It is NVIDIA's own list of the driver's symbols.
#define ROW(member, official, suffix, parameters) \
  EXPECT_NE(dlsym(dlopen(STUB_DRIVER, RTLD_LAZY), #official suffix), nullptr) << #official;
  TILEDAG_CUDA_FUNCTIONS(ROW)
#undef ROW
#else
  GTEST_SKIP() << "needs the CUDA toolkit";
#endif
}

TEST(CudaMessages, AnOldDriver) {
  IN_FRESH_PROCESS("TILEDAG_SIM_DRIVER_VERSION=11080");
  EXPECT_THAT(use_the_gpu, is_refused_with("CUDA 11.8", "12.0 or later", "update"));
}

TEST(CudaMessages, ADriverOfCuda12GetsNvrtc12OrSaysHowTo) {
  IN_FRESH_PROCESS("TILEDAG_SIM_DRIVER_VERSION=12090");
  if (detail::Nvrtc::get(12).abilities().version.major == 12) {
    EXPECT_THAT(download(scaling_kernel()({upload({1, 2})}, {2.f})[0]), ElementsAre(2, 4));
  } else {
    EXPECT_THAT(use_the_gpu, is_refused_with("CUDA 12.9", "pip install nvidia-cuda-nvrtc-cu12"));
    EXPECT_THAT(detail::cuda_report().gpus.at(0).problem, HasSubstr("update the driver"));
  }
}

TEST(CudaMessages, NoGpu) {
  IN_FRESH_PROCESS("TILEDAG_SIM_DEVICES=0");
  EXPECT_THAT(use_the_gpu, is_refused_with("CUDA_ERROR_NO_DEVICE", "CUDA_VISIBLE_DEVICES"));
}

TEST(CudaMessages, AnIndexPastTheLastGpu) {
  IN_FRESH_PROCESS("TILEDAG_SIM_DEVICES=2");
  EXPECT_THAT([] { upload({1}, Device::cuda(2)); }, is_refused_with("no cuda:2", "2 GPUs"));
}

TEST(CudaMessages, NoMemoryLeavesTheGpuUsable) {
  IN_FRESH_PROCESS("TILEDAG_SIM_MEMORY=1000000");
  const auto allocate = [](int64_t bytes) {
    return Tensor::empty({bytes}, DType::u8, Device::cuda(0));
  };
  const Tensor held = allocate(600'000);
  EXPECT_THAT([&] { allocate(500'000); },
              is_refused_with("cuda:0 is out of memory", "500000 bytes", "400000 of 1000000"));
  EXPECT_THAT([&] { allocate(int64_t{1} << 60); }, is_refused_with("memory"));
  use_the_gpu();
}

TEST(CudaMessages, AFailedLoadIsTriedAgain) {
  IN_FRESH_PROCESS();
  SIMULATOR(tiledag_sim_fail_call)("cuModuleLoadDataEx", 2, /*UNSUPPORTED_PTX_VERSION*/ 222);
  EXPECT_THAT(use_the_gpu, is_refused_with("cannot load a kernel on cuda:0", "Update the driver"));
  use_the_gpu();
}

TEST(CudaMessages, AViewOfMemoryThatIsNotTheGpus) {
  IN_FRESH_PROCESS();
  std::puts("expected fault");
  alignas(16) float host[4] = {};
  const Tensor y = scaling_kernel()({Tensor::view(host, {4}, {}, Device::cuda(0))}, {2.f})[0];
  EXPECT_THAT([&] { download(y); }, is_refused_with("ILLEGAL_ADDRESS", "each view on a GPU"));
}

TEST(CudaMessages, WithoutNvrtcThereIsStillAPlanAndSource) {
  IN_FRESH_PROCESS("TILEDAG_NVRTC=/nowhere/libnvrtc.so");
  const Kernel kernel = fuse([](const Value& x) { return x + x; });
  const TensorSpec x(DType::f32, {1000});
  EXPECT_EQ(kernel.plan({x}, "sm_90").schedule, "flat");
  EXPECT_THAT(kernel.inspect(Stage::cuda, {x}), HasSubstr("__global__"));
  EXPECT_THAT([&] { kernel.inspect(Stage::ptx, {x}); },
              is_refused_with("TILEDAG_NVRTC", "/nowhere"));
  EXPECT_THAT(use_the_gpu, is_refused_with("TILEDAG_NVRTC"));
}

TEST(CudaMessages, TheReportListsEachGpuWithoutOpeningIt) {
  IN_FRESH_PROCESS("TILEDAG_SIM_DEVICES=2", "TILEDAG_SIM_ARCH=80");
  const detail::CudaReport report = detail::cuda_report();
  EXPECT_THAT(report.driver.text, HasSubstr("CUDA 13.9"));
  ASSERT_EQ(report.gpus.size(), 2);
  EXPECT_EQ(report.gpus[1].architecture, 80);
  EXPECT_EQ(report.gpus[1].multiprocessors, 108);
  EXPECT_EQ(report.gpus[1].problem, "");
  EXPECT_EQ(SIMULATOR(tiledag_sim_call_count)("cuDevicePrimaryCtxRetain"), 0);
}

}  // namespace
}  // namespace tiledag::fresh
