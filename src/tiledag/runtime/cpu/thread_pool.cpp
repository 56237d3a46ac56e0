// Each thread starts on its own share of the units, so that a repeated call finds its data in the
// same core's cache. Then it takes from the others' shares, so that a late thread delays nobody.

#include <tiledag/runtime/cpu/thread_pool.h>

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include <tiledag/base/fail.h>
#include <tiledag/base/threads.h>
#include <tiledag/runtime/cpu/machine.h>
#include <tiledag/runtime/process/fork.h>

namespace tiledag::detail {
namespace {

/// Spins until `is_done`, or for about the time that a sleep and a wake would have cost several
/// times over. Spinning longer would take cores from the program's other thread pools.
template <class Test>
bool spin_until(Test is_done) {
  constexpr std::chrono::microseconds kLongestSpin(100);
  if (is_done()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kLongestSpin;
  do {
    for (int i = 0; i < 64; ++i) {
      if (is_done()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#else
      asm volatile("yield");
#endif
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

thread_local OpenMpTeam borrowed_team;

class ThreadPool {
 public:
  ThreadPool() : seats_(kMostThreads) {}

  bool try_run(const ParallelWork& work, int64_t count, int threads) {
    if (is_taken_.exchange(true, std::memory_order_acquire)) return false;
    work_ = &work;
    const OpenMpTeam team = borrowed_team;
    threads_ = team.size > 0 ? threads : start_workers(threads);
    constexpr int64_t kTakesOfAShare = 8;
    take_ = std::max<int64_t>(1, count / threads_ / kTakesOfAShare);
    for (int i = 0; i < threads_; ++i) {
      const auto start_of = [&](int seat) {
        return count / threads_ * seat + std::min<int64_t>(seat, count % threads_);
      };
      seats_[i].next.store(start_of(i), std::memory_order_relaxed);
      seats_[i].end = start_of(i + 1);
    }
    if (team.size > 0) {
      run_on(team);
    } else {
      run_on_workers();
    }
    is_taken_.store(false, std::memory_order_release);
    return true;
  }

 private:
  /// The whole team starts, since a runtime may end the threads that a smaller one leaves out.
  void run_on(const OpenMpTeam& team) {
    auto take_part = [&] {
      const int seat = team.thread_number();
      if (seat == 0 || (seat < threads_ && work_->join())) take_units(seat);
    };
    team.parallel([](void* body) { (*static_cast<decltype(take_part)*>(body))(); }, &take_part,
                  static_cast<unsigned>(team.size), 0);
  }

  void run_on_workers() {
    for (int i = 1; i < threads_; ++i) {
      if (seats_[i].state.exchange(invited) == asleep) wake_sleepers(seats_[i].state);
    }

    take_units(0);
    for (int i = 1; i < threads_; ++i) {
      std::atomic<uint32_t>& state = seats_[i].state;
      if (change(state, invited, idle)) continue;  // it never came, and now need not
      while (!spin_until([&] { return state.load(std::memory_order_acquire) != working; }))
        std::this_thread::yield();
    }
  }

  enum State : uint8_t { idle, asleep, invited, working };

  struct alignas(2 * kCacheLineBytes) Seat {
    std::atomic<uint32_t> state = idle;
    alignas(kCacheLineBytes) std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  static bool change(std::atomic<uint32_t>& state, uint32_t from, uint32_t to) {
    return state.compare_exchange_strong(from, to);
  }

  /// Gives the number of threads that there are, which is fewer if the system has no more.
  int start_workers(int threads) {
    if (started_ >= threads) return threads;
    const BlockedSignals blocked;
    try {
      for (; started_ < threads; ++started_)
        std::thread([this, seat = started_] { serve(seat); }).detach();
    } catch (const std::exception&) {
      threads = started_;
    }
    return threads;
  }

  [[noreturn]] void serve(int seat) {
    pthread_setname_np(pthread_self(), "tiledag");
    use_cores_of_process();
    std::atomic<uint32_t>& state = seats_[seat].state;
    while (true) {
      if (!spin_until([&] { return state.load(std::memory_order_relaxed) == invited; }) &&
          change(state, idle, asleep)) {
        while (state.load() == asleep) sleep_while(state, asleep);
      }
      if (!change(state, invited, working)) continue;
      if (work_->join()) take_units(seat);
      state.store(idle, std::memory_order_release);
    }
  }

  void take_units(int own_seat) {
    for (int i = 0; i < threads_; ++i) {
      Seat& seat = seats_[(own_seat + i) % threads_];
      while (seat.next.load(std::memory_order_relaxed) < seat.end) {
        const int64_t begin = seat.next.fetch_add(take_, std::memory_order_relaxed);
        if (begin < seat.end) work_->run(begin, std::min(begin + take_, seat.end));
      }
    }
  }

  std::vector<Seat> seats_;  ///< the first is the caller's
  std::atomic<bool> is_taken_ = false;
  int started_ = 1;
  const ParallelWork* work_ = nullptr;
  int threads_ = 1;
  int64_t take_ = 1;
};

// Never destroyed, as its threads never end.
std::atomic<ThreadPool*> process_pool;

// A child has none of the threads, and makes its own.
[[gnu::constructor]] void leave_threads_behind_in_forks() {
  pthread_atfork(nullptr, nullptr, [] {
    process_pool = nullptr;
    borrowed_team = {};
  });
}

ThreadPool& thread_pool() {
  if (ThreadPool* pool = process_pool.load(std::memory_order_acquire)) return *pool;
  auto made = std::make_unique<ThreadPool>();
  ThreadPool* other = nullptr;
  return process_pool.compare_exchange_strong(other, made.get()) ? *made.release() : *other;
}

std::atomic<int> chosen_threads;  // 0 until a count is set

}  // namespace

int thread_count() {
  if (const int chosen = chosen_threads.load(std::memory_order_relaxed)) return chosen;
  static const int threads = configured_threads();
  return threads;
}

void set_thread_count(int64_t threads) {
  if (threads < 1 || threads > kMostThreads) {
    fail("the number of threads must be from 1 to {}, but is {}", kMostThreads, threads);
  }
  chosen_threads = static_cast<int>(threads);
}

OpenMpTeam borrow_threads(const OpenMpTeam& team) {
  // In a forked child, GNU OpenMP waits for ever for the parent's threads.
  return std::exchange(borrowed_team, fork_depth() == 0 ? team : OpenMpTeam());
}

void run_in_parallel(const ParallelWork& work, int64_t count, int threads) {
  threads = std::min(threads, thread_count());
  if (threads > 1 && borrowed_team.size > 0) threads = std::min(threads, borrowed_team.size);
  if (threads <= 1 || !thread_pool().try_run(work, count, threads)) work.run(0, count);
}

}  // namespace tiledag::detail
