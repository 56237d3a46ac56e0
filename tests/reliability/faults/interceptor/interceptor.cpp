#include "interceptor.h"

#include <tiledag/runtime/cuda/driver_api.h>
#include <tiledag/runtime/cuda/nvrtc_api.h>

extern "C" {
tiledag::test::Interceptor tiledag_interceptor = nullptr;
}

namespace {

template <const char* kSymbol, class Result, class... Parameters>
Result hand_over(Parameters... arguments) {
  return Result{tiledag_interceptor(kSymbol, [&](void* real) {
    return static_cast<unsigned>(reinterpret_cast<Result (*)(Parameters...)>(real)(arguments...));
  })};
}

}  // namespace

// The tables do not name their parameters, so an entry point is an indirect function, which the
// loader resolves to an instance of the template.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define ENTRY_POINT(official, symbol, parameters)              \
  constexpr char official##_symbol[] = symbol;                 \
  extern "C" auto resolve_##official()->Result(*) parameters { \
    return hand_over<official##_symbol>;                       \
  }                                                            \
  extern "C" Result official parameters asm(symbol) __attribute__((ifunc("resolve_" #official)));
// NOLINTEND(bugprone-macro-parentheses)

namespace tiledag::detail::cu {
#define ROW(member, official, suffix, parameters) \
  ENTRY_POINT(official, #official suffix, parameters)
TILEDAG_CUDA_FUNCTIONS(ROW)
#undef ROW
}  // namespace tiledag::detail::cu

namespace tiledag::detail::rtc {
#define ROW(member, official, parameters) ENTRY_POINT(official, #official, parameters)
TILEDAG_NVRTC_FUNCTIONS(ROW)
#undef ROW
}  // namespace tiledag::detail::rtc
