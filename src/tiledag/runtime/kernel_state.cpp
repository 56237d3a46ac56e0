#include <tiledag/runtime/kernel_state.h>

#include <atomic>

namespace tiledag::detail {
namespace {

std::atomic<uint64_t> next_kernel_id;

}  // namespace

KernelState::KernelState(Tracer tracer, Overrides overrides)
    : id_(next_kernel_id++), tracer_(std::move(tracer)), overrides_(overrides) {}

Graph KernelState::graph_for(std::span<const DType> inputs, std::span<const DType> vars) const {
  DTypes key = {{inputs.begin(), inputs.end()}, {vars.begin(), vars.end()}};
  const std::lock_guard lock(mutex_);
  if (const auto found = traced_.find(key); found != traced_.end()) return found->second;
  return traced_.emplace(std::move(key), tracer_(inputs, vars)).first->second;
}

Kernel traced_kernel(Tracer tracer) {
  return Kernel(std::make_shared<KernelState>(std::move(tracer)));
}

Kernel with_overrides(const Kernel& kernel, const Overrides& overrides) {
  const Tracer same_graphs = [kernel](std::span<const DType> inputs, std::span<const DType> vars) {
    return kernel.state().graph_for(inputs, vars);
  };
  return Kernel(std::make_shared<KernelState>(same_graphs, overrides));
}

}  // namespace tiledag::detail
