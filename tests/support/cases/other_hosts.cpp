#include "support/cases/other_hosts.h"

#include <stdexcept>

#include <fmt/core.h>

#include <tiledag/build_config.h>
#include <tiledag/runtime/cpu/cpu_backend.h>

namespace tiledag::test {

void verify_for_other_hosts(const Kernel& kernel, const detail::CallSpec& call) {
  if (!detail::kHasLlvm) return;
  // AVX2; AVX-512 without bf16 products, and with them; and NEON likewise.
  for (const char* host : {"znver3", "skylake-avx512", "znver4", "neoverse-n1", "neoverse-v2"}) {
    try {
      const detail::PlannedCall planned =
          detail::plan_call(kernel.state(), call, detail::cpu_backend(host));
      for (const auto& step : planned.steps) step->inspect(Stage::llvm);
    } catch (const detail::IllegalSchedule&) {
      continue;  // a schedule that a test forces need not suit every width of vector
    } catch (const std::exception& error) {
      throw std::runtime_error(fmt::format("for {}: {}", host, error.what()));
    }
  }
}

}  // namespace tiledag::test
