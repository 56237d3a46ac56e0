// The driver API's result codes, and the exception that carries one out of the simulator.
#pragma once

#include <cstdint>
#include <sstream>
#include <string>

namespace cuda_sim {

// X(constant, name in cuda.h without its prefix, value, description)
#define CUDA_SIM_ERRORS(X)                                                                    \
  X(kInvalidValue, INVALID_VALUE, 1, "invalid argument")                                      \
  X(kOutOfMemory, OUT_OF_MEMORY, 2, "out of memory")                                          \
  X(kNotInitialized, NOT_INITIALIZED, 3, "the driver is not initialised")                     \
  X(kDeinitialized, DEINITIALIZED, 4, "the driver is shutting down")                          \
  X(kStubLibrary, STUB_LIBRARY, 34, "the driver is a stub library")                           \
  X(kDeviceUnavailable, DEVICE_UNAVAILABLE, 46, "the device is busy or unavailable")          \
  X(kNoDevice, NO_DEVICE, 100, "no CUDA device was found")                                    \
  X(kInvalidDevice, INVALID_DEVICE, 101, "invalid device ordinal")                            \
  X(kInvalidImage, INVALID_IMAGE, 200, "invalid kernel image")                                \
  X(kInvalidContext, INVALID_CONTEXT, 201, "invalid device context")                          \
  X(kNoBinaryForGpu, NO_BINARY_FOR_GPU, 209, "no kernel image suits the device")              \
  X(kInvalidPtx, INVALID_PTX, 218, "the PTX could not be compiled")                           \
  X(kJitCompilerNotFound, JIT_COMPILER_NOT_FOUND, 221, "the PTX compiler was not found")      \
  X(kUnsupportedPtxVersion, UNSUPPORTED_PTX_VERSION, 222, "the PTX is newer than the driver") \
  X(kInvalidHandle, INVALID_HANDLE, 400, "invalid resource handle")                           \
  X(kIllegalState, ILLEGAL_STATE, 401, "the call is not allowed in this state")               \
  X(kNotFound, NOT_FOUND, 500, "named symbol not found")                                      \
  X(kNotReady, NOT_READY, 600, "the work has not finished")                                   \
  X(kIllegalAddress, ILLEGAL_ADDRESS, 700, "illegal memory access")                           \
  X(kLaunchOutOfResources, LAUNCH_OUT_OF_RESOURCES, 701, "the launch needs too much")         \
  X(kLaunchTimeout, LAUNCH_TIMEOUT, 702, "the kernel ran for too long")                       \
  X(kContextIsDestroyed, CONTEXT_IS_DESTROYED, 709, "the context is destroyed")               \
  X(kIllegalInstruction, ILLEGAL_INSTRUCTION, 715, "illegal instruction")                     \
  X(kMisalignedAddress, MISALIGNED_ADDRESS, 716, "misaligned address")                        \
  X(kLaunchFailed, LAUNCH_FAILED, 719, "the kernel failed")                                   \
  X(kNotSupported, NOT_SUPPORTED, 801, "operation not supported")                             \
  X(kSystemDriverMismatch, SYSTEM_DRIVER_MISMATCH, 803, "the driver's parts do not match")    \
  X(kCaptureUnsupported, STREAM_CAPTURE_UNSUPPORTED, 900, "not allowed during capture")       \
  X(kCaptureInvalidated, STREAM_CAPTURE_INVALIDATED, 901, "an earlier error ended capture")   \
  X(kCaptureMerge, STREAM_CAPTURE_MERGE, 902, "two captures would be merged")                 \
  X(kCaptureUnmatched, STREAM_CAPTURE_UNMATCHED, 903, "capture began on another stream")      \
  X(kCaptureUnjoined, STREAM_CAPTURE_UNJOINED, 904, "captured work was not joined")           \
  X(kCaptureIsolation, STREAM_CAPTURE_ISOLATION, 905, "a capture would wait on other work")   \
  X(kCaptureImplicit, STREAM_CAPTURE_IMPLICIT, 906, "the legacy stream would join a capture") \
  X(kCapturedEvent, CAPTURED_EVENT, 907, "the event was recorded during capture")             \
  X(kCaptureWrongThread, STREAM_CAPTURE_WRONG_THREAD, 908, "capture began on another thread") \
  X(kUnknown, UNKNOWN, 999, "unknown error")

enum Result : int {
  kSuccess = 0,
#define CUDA_SIM_ENUMERATOR(constant, name, value, description) constant = (value),
  CUDA_SIM_ERRORS(CUDA_SIM_ENUMERATOR)
#undef CUDA_SIM_ENUMERATOR
};

// One with no text is an ordinary answer, such as "not ready", and is not reported.
struct Fault {
  Result result;
  std::string text;
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  ((text << parts), ...);
  return text.str();
}

// Parts are passed by value, so that a hot caller need not keep them in memory.
template <class... Parts>
// NOLINTNEXTLINE(performance-unnecessary-value-param)
[[noreturn, gnu::cold, gnu::noinline]] void fail(Result result, Parts... parts) {
  throw Fault{result, concat(parts...)};
}

struct Hex {
  uint64_t value;
};

inline std::ostream& operator<<(std::ostream& out, Hex hex) {
  return out << "0x" << std::hex << hex.value << std::dec;
}

}  // namespace cuda_sim
