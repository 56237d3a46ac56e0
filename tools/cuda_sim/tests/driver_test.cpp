// The entry points, called through the toolkit's own declarations and constants.
#include <cstdlib>
#include <thread>

#include "fault.h"
#include "tests/harness.h"

namespace cuda_sim {
namespace {

#define CUDA_SIM_SAME_VALUE(constant, name, value, description) \
  static_assert((value) == CUDA_ERROR_##name);
CUDA_SIM_ERRORS(CUDA_SIM_SAME_VALUE)

class Driver : public Simulator {
 protected:
  void SetUp() override {
    Simulator::SetUp();
    module_ = load(ptx_with_body("red.global.add.u32 [%p], 1;"));
    increment_ = function(module_);
    ASSERT_OK(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
    ASSERT_OK(cuStreamCreate(&other_, CU_STREAM_NON_BLOCKING));
    ASSERT_OK(cuEventCreate(&event_, 0));
    tiledag_sim_reset();
  }

  CUresult increment(CUdeviceptr address, CUstream stream) {
    return launch(increment_, {.stream = stream}, address);
  }

  static int attribute(CUdevice_attribute which) {
    int value = -1;
    EXPECT_OK(cuDeviceGetAttribute(&value, which, 0));
    return value;
  }

  CUmodule module_ = nullptr;
  CUfunction increment_ = nullptr;
  CUstream stream_ = nullptr, other_ = nullptr;
  CUevent event_ = nullptr;
};

TEST_F(Driver, DescribesItsDeviceAndItsErrors) {
  EXPECT_EQ(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR), 12);
  EXPECT_EQ(attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y), 65535);
  EXPECT_EQ(attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN), 99 << 10);
  int blocks = 0;
  EXPECT_OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, increment_, 256, 0));
  EXPECT_EQ(blocks, 6);
  CUdevice device = 0;
  EXPECT_EQ(cuDeviceGet(&device, 2), CUDA_ERROR_INVALID_DEVICE);
  const char* name = nullptr;
  EXPECT_OK(cuGetErrorName(CUDA_ERROR_OUT_OF_MEMORY, &name));
  EXPECT_STREQ(name, "CUDA_ERROR_OUT_OF_MEMORY");
}

TEST_F(Driver, ANewThreadHasNoContext) {
  std::thread([&] {
    CUdeviceptr address = 0;
    EXPECT_EQ(cuMemAlloc(&address, 4), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(increment(0, nullptr), CUDA_ERROR_INVALID_CONTEXT);
  }).join();
}

TEST_F(Driver, ManyThreadsMayLaunchAtOnce) {
  const Buffer<int> count(1, 0);
  CUcontext context = nullptr;
  ASSERT_OK(cuCtxGetCurrent(&context));
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      EXPECT_OK(cuCtxSetCurrent(context));
      for (int i = 0; i < 500; ++i) EXPECT_OK(increment(count.address, nullptr));
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_THAT(count.read(), ElementsAre(2000));
}

TEST_F(Driver, WorkWaitsUntilSomethingSynchronisesWithIt) {
  const Buffer<int> count(1, 0);
  ASSERT_OK(increment(count.address, stream_));
  int copied = -1;
  ASSERT_OK(cuMemcpyDtoHAsync(&copied, count.address, 4, stream_));
  EXPECT_THAT(count.read(), ElementsAre(0));
  EXPECT_EQ(cuStreamQuery(stream_), CUDA_ERROR_NOT_READY);
  EXPECT_EQ(copied, -1);
  ASSERT_OK(cuStreamSynchronize(stream_));
  EXPECT_EQ(copied, 1);
}

TEST_F(Driver, TheLegacyStreamWaitsForBlockingStreams) {
  const Buffer<int> count(1, 0);
  CUstream blocking = nullptr;
  ASSERT_OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
  ASSERT_OK(increment(count.address, blocking));
  EXPECT_THAT(count.read(), ElementsAre(1));
  ASSERT_OK(cuStreamDestroy(blocking));
  EXPECT_EQ(cuStreamSynchronize(blocking), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Driver, AFreeOnAnotherStreamNeedsAnEvent) {
  for (const bool ordered : {true, false}) {
    CUdeviceptr address = 0;
    ASSERT_OK(cuMemAllocAsync(&address, 4, stream_));
    ASSERT_OK(cuMemsetD32Async(address, 0, 1, stream_));
    ASSERT_OK(cuEventRecord(event_, stream_));
    if (ordered) {
      ASSERT_OK(cuStreamWaitEvent(other_, event_, 0));
    }
    ASSERT_OK(cuMemFreeAsync(address, other_));
    EXPECT_EQ(cuCtxSynchronize(), ordered ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS);
  }
}

TEST_F(Driver, EventsTimeWorkOnceItHasRun) {
  const Buffer<int> count(1, 0);
  CUevent end = nullptr;
  ASSERT_OK(cuEventCreate(&end, 0));
  ASSERT_OK(cuEventRecord(event_, stream_));
  ASSERT_OK(increment(count.address, stream_));
  ASSERT_OK(cuEventRecord(end, stream_));
  float milliseconds = 0;
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, event_, end), CUDA_ERROR_NOT_READY);
  ASSERT_OK(cuEventSynchronize(end));
  ASSERT_OK(cuEventElapsedTime(&milliseconds, event_, end));
  EXPECT_GT(milliseconds, 0);
}

TEST_F(Driver, ACapturedGraphRunsOnlyWhenLaunchedAndNeedsItsModule) {
  const Buffer<int> count(1, 0);
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  ASSERT_OK(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));
  ASSERT_OK(increment(count.address, stream_));
  ASSERT_OK(cuStreamEndCapture(stream_, &graph));
  ASSERT_OK(cuGraphInstantiate(&executable, graph, 0));
  ASSERT_OK(cuGraphDestroy(graph));
  for (int i = 0; i < 3; ++i) ASSERT_OK(cuGraphLaunch(executable, nullptr));
  EXPECT_THAT(count.read(), ElementsAre(3));
  EXPECT_EQ(counters().launches, 3);
  ASSERT_OK(cuModuleUnload(module_));
  ASSERT_OK(cuGraphLaunch(executable, nullptr));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED);
}

TEST_F(Driver, AGraphKeepsItsStreamOrderedTemporaries) {
  const Buffer<int> result(1);
  CUdeviceptr temporary = 0;
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  ASSERT_OK(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));
  ASSERT_OK(cuMemAllocAsync(&temporary, 4, stream_));
  ASSERT_OK(cuMemsetD32Async(temporary, 7, 1, stream_));
  ASSERT_OK(cuMemcpyDtoDAsync(result.address, temporary, 4, stream_));
  ASSERT_OK(cuMemFreeAsync(temporary, stream_));
  ASSERT_OK(cuStreamEndCapture(stream_, &graph));
  ASSERT_OK(cuGraphInstantiate(&executable, graph, 0));
  for (int i = 0; i < 2; ++i) ASSERT_OK(cuGraphLaunch(executable, nullptr));
  EXPECT_THAT(result.read(), ElementsAre(7));
}

TEST_F(Driver, SynchronisingOrAllocatingSpoilsACapture) {
  CUdeviceptr address = 0;
  CUgraph graph = nullptr;
  for (int call = 0; call < 3; ++call) {
    ASSERT_OK(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));
    EXPECT_EQ(call == 0   ? cuMemAlloc(&address, 4)
              : call == 1 ? cuStreamSynchronize(stream_)
                          : cuCtxSynchronize(),
              CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EXPECT_EQ(cuStreamEndCapture(stream_, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }
  ASSERT_OK(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_RELAXED));
  EXPECT_OK(cuMemAlloc(&address, 4));
  EXPECT_OK(cuStreamEndCapture(stream_, &graph));
}

TEST_F(Driver, AForkedCaptureMustBeJoined) {
  const Buffer<int> count(1, 0);
  for (const bool joined : {true, false}) {
    ASSERT_OK(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));
    ASSERT_OK(cuEventRecord(event_, stream_));
    ASSERT_OK(cuStreamWaitEvent(other_, event_, 0));
    ASSERT_OK(increment(count.address, other_));
    ASSERT_OK(cuEventRecord(event_, other_));
    if (joined) {
      ASSERT_OK(cuStreamWaitEvent(stream_, event_, 0));
    }
    CUgraph graph = nullptr;
    EXPECT_EQ(cuStreamEndCapture(stream_, &graph),
              joined ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  }
}

TEST_F(Driver, ParametersMayComeInOneBuffer) {
  Buffer<int> count(1, 0);
  size_t size = 8;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &count.address, CU_LAUNCH_PARAM_BUFFER_SIZE,
                   &size, CU_LAUNCH_PARAM_END};
  ASSERT_OK(cuLaunchKernel(increment_, 2, 1, 1, 3, 1, 1, 0, nullptr, nullptr, extra));
  EXPECT_THAT(count.read(), ElementsAre(6));
  size = 4;
  EXPECT_EQ(cuLaunchKernel(increment_, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra),
            CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Driver, RefusesCubinsAndExplainsBadPtx) {
  CUmodule module = nullptr;
  EXPECT_EQ(cuModuleLoadData(&module, "\177ELF\2\1"), CUDA_ERROR_NO_BINARY_FOR_GPU);
  char log[200];
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log, reinterpret_cast<void*>(sizeof(log))};
  EXPECT_EQ(cuModuleLoadDataEx(&module, ptx_with_body("", 121).c_str(), 2, options, values),
            CUDA_ERROR_INVALID_PTX);
  EXPECT_THAT(log, HasSubstr("sm_121 cannot run on sm_120"));
}

TEST_F(Driver, MemoryIsBoundedAndAddressedPast32Bits) {
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAlloc(&address, size_t{17} << 30), CUDA_ERROR_OUT_OF_MEMORY);
  const uint64_t live = tiledag_sim_live_allocations();
  ASSERT_OK(cuMemAlloc(&address, (size_t{4} << 30) + 4));
  EXPECT_EQ(tiledag_sim_live_allocations(), live + 1);
  const CUdeviceptr last = address + (size_t{4} << 30);
  ASSERT_OK(cuMemsetD8(last, 1, 4));
  EXPECT_EQ(cuMemsetD8(last, 1, 5), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(increment(last, nullptr));
  int value = 0;
  ASSERT_OK(cuMemcpyDtoH(&value, last, 4));
  EXPECT_EQ(value, 0x01010102);
  ASSERT_OK(cuMemFree(address));
  EXPECT_EQ(cuMemFree(address), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Driver, APoolServesItsOwnDeviceAndCountsItsUse) {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = 1;
  CUmemoryPool pool = nullptr;
  ASSERT_OK(cuMemPoolCreate(&pool, &properties));
  CUdeviceptr address = 0;
  ASSERT_OK(cuMemAllocFromPoolAsync(&address, 100, pool, stream_));
  int device = 0;
  ASSERT_OK(cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address + 99));
  EXPECT_EQ(device, 1);
  cuuint64_t used = 0;
  ASSERT_OK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used));
  EXPECT_EQ(used, 100);
}

TEST_F(Driver, APlannedFailureHitsOnlyItsCall) {
  tiledag_sim_fail_call("cuMemAlloc", 2, CUDA_ERROR_OUT_OF_MEMORY);
  CUdeviceptr address = 0;
  EXPECT_OK(cuMemAlloc(&address, 4));
  EXPECT_EQ(cuMemAlloc(&address, 4), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_OK(cuMemAlloc(&address, 4));
  EXPECT_EQ(tiledag_sim_call_count("cuMemAlloc_v2"), 3);
  EXPECT_EQ(counters().allocations, 2);
}

// Settings are read once, so each is tried in a new process, whose exit status is the result.
[[noreturn]] void load_and_exit(const char* setting, const char* value) {
  for (const char* name : {"TILEDAG_SIM_ARCH", "TILEDAG_SIM_DEVICES", "TILEDAG_SIM_DRIVER_VERSION"})
    unsetenv(name);
  setenv(setting, value, 1);
  if (const CUresult result = cuInit(0); result != CUDA_SUCCESS) std::_Exit(result);
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  CUdeviceptr address = 0;
  if (const CUresult result = cuMemAllocAsync(&address, 100, nullptr); result != CUDA_SUCCESS)
    std::_Exit(result % 256);
  std::_Exit(cuModuleLoadData(&module, ptx_with_body("", 90).c_str()));
}

TEST(Settings, ChooseTheDevicesAndTheDriversAge) {
  using testing::ExitedWithCode;
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(load_and_exit("TILEDAG_SIM_DEVICES", "0"), ExitedWithCode(CUDA_ERROR_NO_DEVICE), "");
  EXPECT_EXIT(load_and_exit("TILEDAG_SIM_POOLS", "0"),
              ExitedWithCode(CUDA_ERROR_NOT_SUPPORTED % 256), "");
  EXPECT_EXIT(load_and_exit("TILEDAG_SIM_MEMORY", "99"), ExitedWithCode(CUDA_ERROR_OUT_OF_MEMORY),
              "");
  EXPECT_EXIT(load_and_exit("TILEDAG_SIM_ARCH", "80"), ExitedWithCode(CUDA_ERROR_INVALID_PTX),
              "sm_80");
  EXPECT_EXIT(load_and_exit("TILEDAG_SIM_DRIVER_VERSION", "12090"), ExitedWithCode(0), "");
  EXPECT_EXIT(load_and_exit("TILEDAG_SIM_DRIVER_VERSION", "12080"),
              ExitedWithCode(CUDA_ERROR_UNSUPPORTED_PTX_VERSION), "reads up to 8.7");
}

}  // namespace
}  // namespace cuda_sim
