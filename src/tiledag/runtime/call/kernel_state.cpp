#include <tiledag/runtime/call/kernel_state.h>

#include <algorithm>
#include <atomic>

#include <tiledag/base/float_environment.h>
#include <tiledag/runtime/call/call_spec.h>

namespace tiledag::detail {
namespace {

std::atomic<uint64_t> next_kernel_id;

}  // namespace

KernelState::KernelState(RankedTracer tracer, std::shared_ptr<const Backend> backend)
    : id_(next_kernel_id++), tracer_(std::move(tracer)), backend_(std::move(backend)) {}

const Backend& KernelState::backend(const Target& target, Device device) const {
  return backend_ && target.name.empty() ? *backend_ : backend_for(target, device);
}

const Graph* KernelState::find_traced(const DTypes& dtypes, std::span<const int> ranks) const {
  const auto found = traced_.find(dtypes);
  if (found == traced_.end()) return nullptr;
  for (const Known& known : found->second) {
    const RankUse use = known.traced.rank_use;
    const auto alike = [&](int a, int b) {
      return use == RankUse::exact ? a == b : (a == 0) == (b == 0);
    };
    if (use == RankUse::none || std::ranges::equal(known.ranks, ranks, alike))
      return &known.traced.graph;
  }
  return nullptr;
}

// It is held around the caller's function, which a fork cannot wait for. A child takes a new one.
std::shared_ptr<std::recursive_mutex> KernelState::tracing_mutex() const {
  if (!tracing_ || fork_depth_of_tracing_ != fork_depth()) {
    tracing_ = std::make_shared<std::recursive_mutex>();
    fork_depth_of_tracing_ = fork_depth();
  }
  return tracing_;
}

Graph KernelState::graph_for(std::span<const DType> inputs, std::span<const DType> vars,
                             std::span<const int> ranks) const {
  const DTypes key = {{inputs.begin(), inputs.end()}, {vars.begin(), vars.end()}};
  std::unique_lock lock(mutex_);
  if (const Graph* known = find_traced(key, ranks)) return *known;
  const std::shared_ptr<std::recursive_mutex> tracing = tracing_mutex();
  lock.unlock();

  const std::lock_guard one_at_a_time(*tracing);
  lock.lock();
  if (const Graph* known = find_traced(key, ranks)) return *known;
  lock.unlock();

  const DefaultFloatEnvironment environment;
  const Traced traced = tracer_(inputs, vars, ranks);
  lock.lock();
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

Kernel on_backend(const Kernel& kernel, std::shared_ptr<const Backend> backend) {
  const RankedTracer same_graphs = [kernel](auto inputs, auto vars, auto ranks) {
    return Traced{kernel.state().graph_for(inputs, vars, ranks)};
  };
  return Kernel(std::make_shared<KernelState>(same_graphs, std::move(backend)));
}

}  // namespace tiledag::detail
