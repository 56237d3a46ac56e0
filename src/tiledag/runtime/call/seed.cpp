#include <tiledag/runtime/call/seed.h>

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>

#include <fmt/core.h>

#include <tiledag/dag/ir/builder.h>
#include <tiledag/runtime/cuda/loaded_kernel.h>

namespace tiledag::detail {
namespace {

std::atomic<uint64_t> next_seed;

void draw_first_seed() {
  uint64_t seed = 0;
  if (getentropy(&seed, sizeof seed) != 0) {
    seed = std::chrono::system_clock::now().time_since_epoch().count() * getpid();
  }
  next_seed = seed;
}

// Not on first use: a fork that is under way then would miss the handler, or before glibc 2.36
// wait for this thread while holding the lock that pthread_atfork needs.
[[gnu::constructor]] void start_seeds() {
  draw_first_seed();
  pthread_atfork(nullptr, nullptr, draw_first_seed);  // or workers would share their noise
}

/// Each captured call has a word of its own, so that graphs on different streams share nothing. The
/// words are a module's variable, which starts as zeros and needs no allocation during a capture.
class SeedShifts {
 public:
  explicit SeedShifts(Device device) : device_(device) {}

  void* advance_new_word(void* stream) {
    const std::lock_guard lock(mutex_);
    if (used_ == kWordsInModule) {
      // The step is odd and huge, so the seeds of two calls, which are neighbours, never meet.
      kernel_ = load_source(device_,
                            fmt::format(R"(__device__ unsigned long long seed_shifts[{}];
extern "C" __global__ void advance_seed(unsigned word) {{
  seed_shifts[word] += 0x9e3779b97f4a7c15;
}}
)",
                                        kWordsInModule),
                            "advance_seed");
      words_ = static_cast<int64_t*>(kernel_->variable("seed_shifts"));
      used_ = 0;
    }
    void* parameters[] = {&used_};
    kernel_->launch(1, 1, parameters, stream);  // under capture, which keeps the module for ever
    return words_ + used_++;
  }

 private:
  static constexpr uint32_t kWordsInModule = 4096;

  Device device_;
  ForkSafeMutex mutex_;
  std::unique_ptr<LoadedKernel> kernel_;
  int64_t* words_ = nullptr;
  uint32_t used_ = kWordsInModule;
};

}  // namespace

// Philox gives unrelated streams for neighbouring keys, so a count from a random start will do.
uint64_t fresh_seed() { return next_seed.fetch_add(1, std::memory_order_relaxed); }

std::optional<Graph> with_seed_shift(const Graph& graph, DrawnSeeds seeds) {
  std::optional<NodeId> shift;
  FlatGraph shifted = rewrite(graph.flat(), [&](Builder& builder, const Node& node) {
    const NodeId id = builder.add(node);
    if (node.op != Op::var || node.immediate - seeds.first >= seeds.count) return id;
    if (!shift) shift = builder.input(DType::i64, "seed_shift", InputKind::scalar);
    return builder.apply(Op::add, {id, builder.wrap_cast(*shift, node.dtype)});
  });
  return shift ? std::optional(Graph(std::move(shifted))) : std::nullopt;
}

Tensor new_seed_shift(Device device, void* stream) {
  const void* const word = for_gpu<SeedShifts>(device).advance_new_word(stream);
  return Tensor::view(word, DType::i64, {}, {}, device);
}

}  // namespace tiledag::detail
