#pragma once

// The part of the CUDA driver API that tiledag uses, so that it builds with no toolkit. A test
// compares every row of these tables with cuda.h.

#include <cstddef>

// Type, name, value, and the name in cuda.h.
#define TILEDAG_CUDA_CONSTANTS(ROW)                                                            \
  ROW(Result, kSuccess, 0, CUDA_SUCCESS)                                                       \
  ROW(Result, kOutOfMemory, 2, CUDA_ERROR_OUT_OF_MEMORY)                                       \
  ROW(Result, kNotInitialized, 3, CUDA_ERROR_NOT_INITIALIZED)                                  \
  ROW(Result, kShutDown, 4, CUDA_ERROR_DEINITIALIZED)                                          \
  ROW(Result, kStubLibrary, 34, CUDA_ERROR_STUB_LIBRARY)                                       \
  ROW(Result, kDeviceUnavailable, 46, CUDA_ERROR_DEVICE_UNAVAILABLE)                           \
  ROW(Result, kNoDevice, 100, CUDA_ERROR_NO_DEVICE)                                            \
  ROW(Result, kNoBinaryForGpu, 209, CUDA_ERROR_NO_BINARY_FOR_GPU)                              \
  ROW(Result, kJitCompilerNotFound, 221, CUDA_ERROR_JIT_COMPILER_NOT_FOUND)                    \
  ROW(Result, kUnsupportedPtxVersion, 222, CUDA_ERROR_UNSUPPORTED_PTX_VERSION)                 \
  ROW(Result, kInvalidHandle, 400, CUDA_ERROR_INVALID_HANDLE)                                  \
  ROW(Result, kIllegalAddress, 700, CUDA_ERROR_ILLEGAL_ADDRESS)                                \
  ROW(Result, kMisalignedAddress, 716, CUDA_ERROR_MISALIGNED_ADDRESS)                          \
  ROW(Result, kLaunchFailed, 719, CUDA_ERROR_LAUNCH_FAILED)                                    \
  ROW(Result, kDriverMismatch, 803, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)                         \
  ROW(Result, kCaptureUnsupported, 900, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)                 \
  ROW(Result, kCaptureImplicit, 906, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)                       \
  ROW(DeviceAttribute, kMultiprocessors, 16, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)         \
  ROW(DeviceAttribute, kMajor, 75, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)               \
  ROW(DeviceAttribute, kMinor, 76, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)               \
  ROW(DeviceAttribute, kMostShared, 97, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) \
  ROW(DeviceAttribute, kHasMemoryPools, 115, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)       \
  ROW(FunctionAttribute, kDynamicShared, 8, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)   \
  ROW(JitOption, kErrorLog, 5, CU_JIT_ERROR_LOG_BUFFER)                                        \
  ROW(JitOption, kErrorLogBytes, 6, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)                        \
  ROW(CaptureStatus, kNotCapturing, 0, CU_STREAM_CAPTURE_STATUS_NONE)                          \
  ROW(CaptureMode, kRelaxed, 2, CU_STREAM_CAPTURE_MODE_RELAXED)                                \
  ROW(EventFlag, kUntimed, 2, CU_EVENT_DISABLE_TIMING)                                         \
  ROW(PoolAttribute, kReleaseThreshold, 4, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)                  \
  ROW(AllocationType, kPinned, 1, CU_MEM_ALLOCATION_TYPE_PINNED)                               \
  ROW(LocationType, kOnDevice, 1, CU_MEM_LOCATION_TYPE_DEVICE)

// Member, the name in cuda.h, the suffix of its symbol, and its parameters. Each gives a Result.
#define TILEDAG_CUDA_FUNCTIONS(ROW)                                                              \
  ROW(get_version, cuDriverGetVersion, "", (int*))                                               \
  ROW(init, cuInit, "", (unsigned))                                                              \
  ROW(get_error_name, cuGetErrorName, "", (Result, const char**))                                \
  ROW(get_error_string, cuGetErrorString, "", (Result, const char**))                            \
  ROW(device_count, cuDeviceGetCount, "", (int*))                                                \
  ROW(device_get, cuDeviceGet, "", (int*, int))                                                  \
  ROW(device_name, cuDeviceGetName, "", (char*, int, int))                                       \
  ROW(device_attribute, cuDeviceGetAttribute, "", (int*, DeviceAttribute, int))                  \
  ROW(device_memory, cuDeviceTotalMem, "_v2", (size_t*, int))                                    \
  ROW(retain_primary_context, cuDevicePrimaryCtxRetain, "", (Context*, int))                     \
  ROW(current_context, cuCtxGetCurrent, "", (Context*))                                          \
  ROW(push_context, cuCtxPushCurrent, "_v2", (Context))                                          \
  ROW(pop_context, cuCtxPopCurrent, "_v2", (Context*))                                           \
  ROW(memory_info, cuMemGetInfo, "_v2", (size_t*, size_t*))                                      \
  ROW(allocate, cuMemAlloc, "_v2", (Address*, size_t))                                           \
  ROW(deallocate, cuMemFree, "_v2", (Address))                                                   \
  ROW(allocate_on_host, cuMemHostAlloc, "", (void**, size_t, unsigned))                          \
  ROW(address_on_device, cuMemHostGetDevicePointer, "_v2", (Address*, void*, unsigned))          \
  ROW(create_pool, cuMemPoolCreate, "", (Pool*, const PoolProperties*))                          \
  ROW(destroy_pool, cuMemPoolDestroy, "", (Pool))                                                \
  ROW(set_pool_attribute, cuMemPoolSetAttribute, "", (Pool, PoolAttribute, void*))               \
  ROW(allocate_async, cuMemAllocFromPoolAsync, "", (Address*, size_t, Pool, Stream))             \
  ROW(deallocate_async, cuMemFreeAsync, "", (Address, Stream))                                   \
  ROW(copy_to_device, cuMemcpyHtoDAsync, "_v2", (Address, const void*, size_t, Stream))          \
  ROW(copy_to_host, cuMemcpyDtoHAsync, "_v2", (void*, Address, size_t, Stream))                  \
  ROW(copy_on_device, cuMemcpyDtoDAsync, "_v2", (Address, Address, size_t, Stream))              \
  ROW(copy_to_peer, cuMemcpyPeerAsync, "", (Address, Context, Address, Context, size_t, Stream)) \
  ROW(load_module, cuModuleLoadDataEx, "", (Module*, const void*, unsigned, JitOption*, void**)) \
  ROW(unload_module, cuModuleUnload, "", (Module))                                               \
  ROW(get_function, cuModuleGetFunction, "", (Function*, Module, const char*))                   \
  ROW(get_global, cuModuleGetGlobal, "_v2", (Address*, size_t*, Module, const char*))            \
  ROW(set_function_attribute, cuFuncSetAttribute, "", (Function, FunctionAttribute, int))        \
  ROW(launch, cuLaunchKernel, "",                                                                \
      (Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream,   \
       void**, void**))                                                                          \
  ROW(synchronize, cuStreamSynchronize, "", (Stream))                                            \
  ROW(capture_status, cuStreamIsCapturing, "", (Stream, CaptureStatus*))                         \
  ROW(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, "", (CaptureMode*))              \
  ROW(create_event, cuEventCreate, "", (Event*, unsigned))                                       \
  ROW(destroy_event, cuEventDestroy, "_v2", (Event))                                             \
  ROW(record_event, cuEventRecord, "", (Event, Stream))                                          \
  ROW(queue_after_event, cuStreamWaitEvent, "", (Stream, Event, unsigned))                       \
  ROW(wait_for_event, cuEventSynchronize, "", (Event))                                           \
  ROW(elapsed_milliseconds, cuEventElapsedTime, "", (float*, Event, Event))

namespace tiledag::detail::cu {

using Address = unsigned long long;
using Context = struct OpaqueContext*;
using Event = struct OpaqueEvent*;
using Function = struct OpaqueFunction*;
using Module = struct OpaqueModule*;
using Pool = struct OpaquePool*;
using Stream = struct OpaqueStream*;

enum class Result : unsigned {};
enum class AllocationType : unsigned {};
enum class CaptureMode : unsigned {};
enum class CaptureStatus : unsigned {};
enum class DeviceAttribute : unsigned {};
enum class EventFlag : unsigned {};
enum class FunctionAttribute : unsigned {};
enum class JitOption : unsigned {};
enum class LocationType : unsigned {};
enum class PoolAttribute : unsigned {};

/// CU_MEMHOSTALLOC_DEVICEMAP, which is a macro.
inline constexpr unsigned kMapToDevice = 2;

struct PoolProperties {
  AllocationType allocation_type;
  unsigned handle_types = 0;
  LocationType location_type;
  int location;
  unsigned long long defaults[9] = {};
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TILEDAG_ROW(Type, name, value, official) inline constexpr Type name{value};
TILEDAG_CUDA_CONSTANTS(TILEDAG_ROW)
#undef TILEDAG_ROW

struct Api {
#define TILEDAG_ROW(member, official, suffix, parameters) Result(*member) parameters = nullptr;
  TILEDAG_CUDA_FUNCTIONS(TILEDAG_ROW)
#undef TILEDAG_ROW
};
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace tiledag::detail::cu
