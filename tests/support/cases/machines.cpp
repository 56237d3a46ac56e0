#include "support/cases/machines.h"

#include <fmt/core.h>

#include <cstdlib>
#include <stdexcept>

#include <tiledag/build_config.h>
#include <tiledag/runtime/call/kernel_state.h>

namespace tiledag::test {

MachineSize draw_machine(Choices& choices, int odds) {
  if (!choices.one_in(odds)) return MachineSize::real;
  return choices.one_in(2) ? MachineSize::small : MachineSize::tiny;
}

detail::CpuTarget resized(detail::CpuTarget target, MachineSize size) {
  if (size == MachineSize::real) return target;
  target.start_cost = 0;
  target.l1_bytes = 512;
  target.l2_bytes = size == MachineSize::small ? 16 << 10 : 600;
  target.last_level_bytes = 0;
  return target;
}

detail::GpuTarget resized(detail::GpuTarget target, MachineSize size) {
  if (size == MachineSize::real) return target;
  target.start_cost = 0;
  target.multiprocessors = size == MachineSize::small ? 2 : 1;
  target.block_threads = 32;
  target.team_threads = 2;
  target.least_index_bits = 64;
  return target;
}

const detail::CpuTarget& this_cpu() {
  static const detail::CpuTarget host = [] {
    detail::CpuTarget target = detail::cpu_target("");
    if (std::getenv("TILEDAG_TEST_AVX512") != nullptr) target.registers = {64, 32};
    return target;
  }();
  return host;
}

Kernel on_machine(const Kernel& kernel, const detail::CpuTarget& target) {
  return detail::on_backend(kernel, detail::make_cpu_backend(target));
}

Kernel on_machine(const Kernel& kernel, const detail::GpuTarget& target) {
  return detail::on_backend(kernel, detail::make_cuda_backend(Device::cuda(0), target));
}

Kernel on_machine(const Kernel& kernel, Device device, MachineSize size,
                  std::optional<detail::ScheduleKind> schedule) {
  const auto on = [&](auto target) {
    target.schedule = schedule;
    return on_machine(kernel, resized(target, size));
  };
  if (device.is_cuda()) return on(detail::gpu_target(device));
  return detail::kHasLlvm ? on(this_cpu()) : kernel;
}

void verify_for_other_hosts(const Kernel& kernel, const detail::CallSpec& call, MachineSize size,
                            std::optional<detail::ScheduleKind> schedule) {
  if (!detail::kHasLlvm) return;
  // AVX2; AVX-512 without bf16 products, and with them; and NEON likewise.
  for (const char* host : {"znver3", "skylake-avx512", "znver4", "neoverse-n1", "neoverse-v2"}) {
    detail::CpuTarget target = resized(detail::cpu_target(host), size);
    target.schedule = schedule;
    const auto backend = detail::make_cpu_backend(target);
    try {
      const detail::PlannedCall planned = detail::plan_call(kernel.state(), call, *backend);
      for (const auto& step : planned.steps) step->inspect(Stage::llvm);
    } catch (const detail::IllegalSchedule&) {
      continue;  // a schedule need not suit every width of vector
    } catch (const std::exception& error) {
      throw std::runtime_error(fmt::format("for {}: {}", host, error.what()));
    }
  }
}

}  // namespace tiledag::test
