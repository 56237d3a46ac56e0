#include "roofline.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

namespace tiledag::bench {
namespace {

constexpr int64_t kLine = 64;
/// Shorter streams take turns with the longest ones, with about this many lines each time. Longer
/// turns would leave the other streams' prefetchers idle.
constexpr int64_t kLinesPerTurn = 8;
constexpr size_t kMaxReads = 3;

enum class Store : uint8_t { none, ordinary, streaming };

/// Streams that advance together.
struct Lockstep {
  std::array<const char*, kMaxReads> reads = {};
  size_t read_count = 0;
  char* write = nullptr;
  Store store = Store::none;
};

template <int kBytes>
struct VectorOf {
  using Type [[gnu::vector_size(kBytes), gnu::may_alias]] = uint64_t;
};

template <class Vector>
[[gnu::always_inline]] inline void store_streaming(Vector* to, const Vector& value) {
#if defined(__clang__)
  __builtin_nontemporal_store(value, to);
#elif defined(__x86_64__)
  asm("vmovntdq %1, %0" : "=m"(*to) : "v"(value));
#else
  *to = value;
#endif
}

template <int kBytes, size_t kReads, Store kStore>
[[gnu::always_inline]] inline void move_lines(const Lockstep& streams, int64_t begin, int64_t end) {
  using Vector = typename VectorOf<kBytes>::Type;
  const std::array reads = streams.reads;
  char* const write = streams.write;
  Vector unstored = {};
#pragma GCC unroll 4
  for (int64_t at = begin * kLine; at < end * kLine; at += kBytes) {
    Vector value = {};
#pragma GCC unroll 4
    for (size_t i = 0; i < kReads; ++i) value ^= *reinterpret_cast<const Vector*>(reads[i] + at);
    if constexpr (kStore == Store::none) unstored ^= value;
    if constexpr (kStore == Store::ordinary) *reinterpret_cast<Vector*>(write + at) = value;
    if constexpr (kStore == Store::streaming) {
      store_streaming(reinterpret_cast<Vector*>(write + at), value);
    }
  }
  // So that the loads cannot be optimised away.
  [[maybe_unused]] volatile Vector kept = unstored;
}

template <int kBytes, size_t kReads = kMaxReads>
[[gnu::always_inline]] inline void move_with(const Lockstep& streams, int64_t begin, int64_t end) {
  if constexpr (kReads > 0) {
    if (streams.read_count < kReads) return move_with<kBytes, kReads - 1>(streams, begin, end);
  }
  switch (streams.store) {
    case Store::none: return move_lines<kBytes, kReads, Store::none>(streams, begin, end);
    case Store::ordinary: return move_lines<kBytes, kReads, Store::ordinary>(streams, begin, end);
    case Store::streaming: return move_lines<kBytes, kReads, Store::streaming>(streams, begin, end);
  }
}

using Mover = void (*)(const Lockstep&, int64_t begin, int64_t end);

#if defined(__x86_64__)
[[gnu::target("avx512f")]] void move_avx512(const Lockstep& streams, int64_t begin, int64_t end) {
  move_with<64>(streams, begin, end);
}
[[gnu::target("avx2")]] void move_avx2(const Lockstep& streams, int64_t begin, int64_t end) {
  move_with<32>(streams, begin, end);
}
Mover widest_mover() { return __builtin_cpu_supports("avx512f") ? move_avx512 : move_avx2; }
#else
Mover widest_mover() {
  return [](const Lockstep& streams, int64_t begin, int64_t end) {
    move_with<16>(streams, begin, end);
  };
}
#endif

int64_t lines_of(Stream stream) { return (stream.bytes + kLine - 1) / kLine; }

/// One pass over all streams. A line of the longest is the unit of work.
class Pass {
 public:
  Pass(std::span<const Stream> inputs, Stream output, Store store) : lines_(lines_of(output)) {
    for (const Stream& input : inputs) lines_ = std::max(lines_, lines_of(input));
    for (const Stream& input : inputs) {
      if (lines_of(input) < lines_) {
        shorter_.push_back({{.reads = {input.data}, .read_count = 1}, lines_of(input)});
      } else {
        longest_.reads.at(longest_.read_count++) = input.data;
      }
    }
    if (lines_of(output) < lines_) {
      shorter_.push_back({{.write = output.data, .store = store}, lines_of(output)});
    } else {
      longest_.write = output.data;
      longest_.store = store;
    }
    step_ = lines_;
    for (const auto& [streams, lines] : shorter_) {
      step_ = std::min(step_, kLinesPerTurn * lines_ / std::max<int64_t>(lines, 1));
    }
  }

  void run_share(int thread, int threads) const {
    const int64_t last = lines_ * (thread + 1) / threads;
    for (int64_t begin = lines_ * thread / threads; begin < last; begin += step_) {
      const int64_t end = std::min(begin + step_, last);
      mover_(longest_, begin, end);
      for (const auto& [streams, lines] : shorter_) {
        mover_(streams, lines * begin / lines_, lines * end / lines_);
      }
    }
  }

 private:
  int64_t lines_;
  int64_t step_;  ///< the lines of the longest streams in one turn
  Lockstep longest_;
  std::vector<std::pair<Lockstep, int64_t>> shorter_;
  Mover mover_ = widest_mover();
};

}  // namespace

double time_roofline(std::span<const Stream> inputs, Stream output, RooflineOptions options,
                     int64_t calls) {
  const Pass pass(inputs, output, options.streaming_stores ? Store::streaming : Store::ordinary);
  std::atomic<int64_t> arrivals = 0;
  std::chrono::steady_clock::time_point start;
  std::chrono::steady_clock::time_point end;
  // Threads meet after each pass, as a kernel's do. The first pass waits for them to start, and
  // warms their caches, so it is not timed.
  const auto work = [&](int thread) {
    for (int64_t call = 0; call <= calls; ++call) {
      if (thread == 0 && call == 1) start = std::chrono::steady_clock::now();
      pass.run_share(thread, options.threads);
      ++arrivals;
      while (arrivals < (call + 1) * options.threads) std::this_thread::yield();
    }
    if (thread == 0) end = std::chrono::steady_clock::now();
  };
  std::vector<std::jthread> others;
  for (int thread = 1; thread < options.threads; ++thread) others.emplace_back(work, thread);
  work(0);
  return std::chrono::duration<double>(end - start).count();
}

}  // namespace tiledag::bench
