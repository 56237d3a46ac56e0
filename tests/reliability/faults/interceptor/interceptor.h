#pragma once

// A library with every entry point of the driver and of NVRTC that tiledag uses. Each hands its
// call to the test.

#include <functional>

namespace tiledag::test {

/// Makes the call, given the real function.
using InterceptedCall = std::function<unsigned(void* real)>;
using Interceptor = unsigned (*)(const char* symbol, const InterceptedCall& call);

/// The name of the library's Interceptor, which the test sets.
inline constexpr const char* kInterceptorSymbol = "tiledag_interceptor";

}  // namespace tiledag::test
