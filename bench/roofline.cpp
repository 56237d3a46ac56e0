#include "roofline.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <map>
#include <thread>
#include <utility>
#include <vector>

namespace tiledag::bench {
namespace {

constexpr int64_t kLine = 64;
/// Shorter streams take turns with the longest ones, with about this many lines each time. Longer
/// turns would leave the other streams' prefetchers idle.
constexpr int64_t kLinesPerTurn = 8;
constexpr size_t kMaxReads = 4;
constexpr size_t kMaxWrites = 3;

/// Streams that advance together.
struct Lockstep {
  std::array<const char*, kMaxReads> reads = {};
  size_t read_count = 0;
  std::array<char*, kMaxWrites> writes = {};
  size_t write_count = 0;
  bool streaming = false;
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

template <int kBytes, size_t kReads, size_t kWrites, bool kStreaming>
[[gnu::always_inline]] inline void move_lines(const Lockstep& streams, int64_t begin, int64_t end) {
  using Vector = typename VectorOf<kBytes>::Type;
  constexpr int kVectors = kLine / kBytes;
  constexpr size_t kUses = std::max<size_t>(kWrites, 1) * kVectors;
  const std::array reads = streams.reads;
  const std::array writes = streams.writes;
  Vector unstored[kVectors] = {};
#pragma GCC unroll 2
  for (int64_t at = begin * kLine; at < end * kLine; at += kLine) {
    Vector line[kVectors] = {};
#pragma GCC unroll 16
    for (size_t i = 0; i < kReads * kVectors; ++i)
      line[i % kVectors] ^= reinterpret_cast<const Vector*>(reads[i / kVectors] + at)[i % kVectors];
#pragma GCC unroll 16
    for (size_t i = 0; i < kUses; ++i) {
      if constexpr (kWrites == 0) {
        unstored[i] ^= line[i];
      } else if (Vector* to = reinterpret_cast<Vector*>(writes[i / kVectors] + at) + i % kVectors;
                 kStreaming) {
        store_streaming(to, line[i % kVectors]);
      } else {
        *to = line[i % kVectors];
      }
    }
  }
  // So that the loads cannot be optimised away.
  for (const Vector& vector : unstored) [[maybe_unused]]
    volatile Vector kept = vector;
}

template <int kBytes, size_t kReads = kMaxReads, size_t kWrites = kMaxWrites>
[[gnu::always_inline]] inline void move_with(const Lockstep& streams, int64_t begin, int64_t end) {
  if constexpr (kReads > 0 && kWrites == kMaxWrites) {
    if (streams.read_count < kReads) return move_with<kBytes, kReads - 1>(streams, begin, end);
  }
  if constexpr (kWrites > 0) {
    if (streams.write_count < kWrites)
      return move_with<kBytes, kReads, kWrites - 1>(streams, begin, end);
    if (streams.streaming) return move_lines<kBytes, kReads, kWrites, true>(streams, begin, end);
  }
  move_lines<kBytes, kReads, kWrites, false>(streams, begin, end);
}

template <int kBytes>
[[gnu::always_inline]] inline void multiply_add_with(int64_t count) {
  using Vector [[gnu::vector_size(kBytes)]] = float;
  // More sums than any processor has multiply-adds in flight. They start from values that the
  // compiler cannot know, and this file lets it contract.
  constexpr int kSums = kBytes == 32 ? 12 : 24;
  volatile float unknown = 0.5F;
  const Vector factor = Vector{} + unknown;
  Vector sums[kSums];
  for (Vector& sum : sums) sum = Vector{} + unknown;
  for (int64_t left = count; left > 0; left -= kSums * kBytes / 4) {
#pragma GCC unroll 24
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
#pragma GCC unroll 24
  for (const Vector& sum : sums) [[maybe_unused]]
    volatile Vector kept = sum;
}

struct Loops {
  void (*move)(const Lockstep&, int64_t begin, int64_t end);
  void (*multiply_add)(int64_t count);
};

#if defined(__x86_64__)
[[gnu::target("avx512f")]] void move_avx512(const Lockstep& streams, int64_t begin, int64_t end) {
  move_with<64>(streams, begin, end);
}
[[gnu::target("avx2")]] void move_avx2(const Lockstep& streams, int64_t begin, int64_t end) {
  move_with<32>(streams, begin, end);
}
[[gnu::target("avx512f")]] void multiply_add_avx512(int64_t count) { multiply_add_with<64>(count); }
[[gnu::target("avx2,fma")]] void multiply_add_avx2(int64_t count) { multiply_add_with<32>(count); }

/// A run that holds tiledag to AVX2 holds these to it too.
Loops host_loops() {
  const bool is_wide = __builtin_cpu_supports("avx512f") && std::getenv("TILEDAG_CPU") == nullptr;
  return is_wide ? Loops{move_avx512, multiply_add_avx512} : Loops{move_avx2, multiply_add_avx2};
}
#else
Loops host_loops() { return {move_with<16>, multiply_add_with<16>}; }
#endif

int64_t lines_of(Stream stream) { return (stream.bytes + kLine - 1) / kLine; }

/// One pass over all streams. A line of the longest is the unit of work.
class Pass {
 public:
  Pass(std::span<const Stream> inputs, std::span<const Stream> outputs, bool streaming) {
    for (const Stream& input : inputs) {
      Lockstep& group = by_lines_[lines_of(input)];
      group.reads.at(group.read_count++) = input.data;
    }
    for (const Stream& output : outputs) {
      Lockstep& group = by_lines_[lines_of(output)];
      group.writes.at(group.write_count++) = output.data;
      group.streaming = streaming;
    }
    step_ = lines_ = by_lines_.begin()->first;
    if (by_lines_.size() > 1) step_ = kLinesPerTurn * lines_ / std::next(by_lines_.begin())->first;
  }

  void run_share(int thread, int threads) const {
    struct Cursor {
      const Lockstep* streams;
      double pace;
      int64_t next;
      int64_t end;
    };
    std::array<Cursor, kMaxReads + kMaxWrites> cursors = {};
    size_t count = 0;
    for (const auto& [lines, streams] : by_lines_) {
      cursors.at(count++) = {&streams, static_cast<double>(lines) / static_cast<double>(lines_),
                             lines * thread / threads, lines * (thread + 1) / threads};
    }
    for (int64_t reached = cursors[0].next; reached < cursors[0].end;) {
      reached += step_;
      for (Cursor& cursor : std::span(cursors.data(), count)) {
        const auto due = static_cast<int64_t>(static_cast<double>(reached) * cursor.pace);
        const int64_t end = reached < cursors[0].end ? std::min(due, cursor.end) : cursor.end;
        if (end > cursor.next) loops_.move(*cursor.streams, std::exchange(cursor.next, end), end);
      }
    }
  }

 private:
  std::map<int64_t, Lockstep, std::greater<>> by_lines_;
  int64_t lines_;
  int64_t step_;  ///< the lines of the longest streams in one turn
  Loops loops_ = host_loops();
};

double time_on_threads(int threads, int64_t calls, const std::function<void(int thread)>& share) {
  std::atomic<int64_t> arrivals = 0;
  std::chrono::steady_clock::time_point start;
  std::chrono::steady_clock::time_point end;
  // Threads meet after each pass, as a kernel's do. The first pass waits for them to start, and
  // warms their caches, so it is not timed.
  const auto work = [&](int thread) {
    for (int64_t call = 0; call <= calls; ++call) {
      if (thread == 0 && call == 1) start = std::chrono::steady_clock::now();
      share(thread);
      ++arrivals;
      while (arrivals < (call + 1) * threads) std::this_thread::yield();
    }
    if (thread == 0) end = std::chrono::steady_clock::now();
  };
  std::vector<std::jthread> others;
  for (int thread = 1; thread < threads; ++thread) others.emplace_back(work, thread);
  work(0);
  return std::chrono::duration<double>(end - start).count();
}

}  // namespace

double time_roofline(std::span<const Stream> inputs, std::span<const Stream> outputs,
                     RooflineOptions options, int64_t calls) {
  const Pass pass(inputs, outputs, options.streaming_stores);
  return time_on_threads(options.threads, calls,
                         [&](int thread) { pass.run_share(thread, options.threads); });
}

double time_fma_peak(int64_t multiply_adds, int threads, int64_t calls) {
  const Loops loops = host_loops();
  return time_on_threads(threads, calls, [&](int) { loops.multiply_add(multiply_adds / threads); });
}

}  // namespace tiledag::bench
