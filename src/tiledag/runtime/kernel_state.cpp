#include <tiledag/runtime/kernel_state.h>

#include <algorithm>
#include <atomic>

namespace tiledag::detail {
namespace {

std::atomic<uint64_t> next_kernel_id;

}  // namespace

KernelState::KernelState(RankedTracer tracer, Overrides overrides)
    : id_(next_kernel_id++), tracer_(std::move(tracer)), overrides_(overrides) {}

Graph KernelState::graph_for(std::span<const DType> inputs, std::span<const DType> vars,
                             std::span<const int> ranks) const {
  const DTypes key = {{inputs.begin(), inputs.end()}, {vars.begin(), vars.end()}};
  const std::lock_guard lock(mutex_);
  if (const auto found = traced_.find(key); found != traced_.end()) {
    for (const Known& known : found->second) {
      const RankUse use = known.traced.rank_use;
      const auto alike = [&](int a, int b) {
        return use == RankUse::exact ? a == b : (a == 0) == (b == 0);
      };
      if (use == RankUse::none || std::ranges::equal(known.ranks, ranks, alike)) {
        return known.traced.graph;
      }
    }
  }
  const Traced traced = tracer_(inputs, vars, ranks);
  traced_[key].push_back({{ranks.begin(), ranks.end()}, traced});
  return traced.graph;
}

Kernel ranked_kernel(RankedTracer tracer) {
  return Kernel(std::make_shared<KernelState>(std::move(tracer)));
}

Kernel traced_kernel(Tracer tracer) {
  return ranked_kernel([tracer = std::move(tracer)](auto inputs, auto vars, auto /*ranks*/) {
    return Traced{tracer(inputs, vars), RankUse::none};
  });
}

Kernel with_overrides(const Kernel& kernel, const Overrides& overrides) {
  const RankedTracer same_graphs = [kernel](auto inputs, auto vars, auto ranks) {
    return Traced{kernel.state().graph_for(inputs, vars, ranks)};
  };
  return Kernel(std::make_shared<KernelState>(same_graphs, overrides));
}

}  // namespace tiledag::detail
