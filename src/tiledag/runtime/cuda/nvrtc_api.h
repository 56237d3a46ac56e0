#pragma once

// The part of NVRTC's API that tiledag uses. A test compares every row with nvrtc.h.

#include <cstddef>

// Name, value, and the name in nvrtc.h.
#define TILEDAG_NVRTC_CONSTANTS(ROW)              \
  ROW(kSuccess, 0, NVRTC_SUCCESS)                 \
  ROW(kOutOfMemory, 1, NVRTC_ERROR_OUT_OF_MEMORY) \
  ROW(kBadOption, 5, NVRTC_ERROR_INVALID_OPTION)  \
  ROW(kBadSource, 6, NVRTC_ERROR_COMPILATION)     \
  ROW(kNoBuiltins, 7, NVRTC_ERROR_BUILTIN_OPERATION_FAILURE)

// Member, the name in nvrtc.h, and its parameters. Each gives a Result.
#define TILEDAG_NVRTC_FUNCTIONS(ROW)                                                     \
  ROW(get_version, nvrtcVersion, (int*, int*))                                           \
  ROW(count_architectures, nvrtcGetNumSupportedArchs, (int*))                            \
  ROW(get_architectures, nvrtcGetSupportedArchs, (int*))                                 \
  ROW(create, nvrtcCreateProgram,                                                        \
      (Program*, const char*, const char*, int, const char* const*, const char* const*)) \
  ROW(destroy, nvrtcDestroyProgram, (Program*))                                          \
  ROW(compile, nvrtcCompileProgram, (Program, int, const char* const*))                  \
  ROW(log_size, nvrtcGetProgramLogSize, (Program, size_t*))                              \
  ROW(get_log, nvrtcGetProgramLog, (Program, char*))                                     \
  ROW(ptx_size, nvrtcGetPTXSize, (Program, size_t*))                                     \
  ROW(get_ptx, nvrtcGetPTX, (Program, char*))                                            \
  ROW(cubin_size, nvrtcGetCUBINSize, (Program, size_t*))                                 \
  ROW(get_cubin, nvrtcGetCUBIN, (Program, char*))

namespace tiledag::detail::rtc {

using Program = struct OpaqueProgram*;
enum class Result : unsigned {};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TILEDAG_ROW(name, value, official) inline constexpr Result name{value};
TILEDAG_NVRTC_CONSTANTS(TILEDAG_ROW)
#undef TILEDAG_ROW

struct Api {
#define TILEDAG_ROW(member, official, parameters) Result(*member) parameters = nullptr;
  TILEDAG_NVRTC_FUNCTIONS(TILEDAG_ROW)
#undef TILEDAG_ROW
  /// nvrtcSetFlowCallback, which is null before NVRTC 12.8.
  Result (*set_flow_callback)(Program, int (*)(void*, void*), void*) = nullptr;
};
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace tiledag::detail::rtc
