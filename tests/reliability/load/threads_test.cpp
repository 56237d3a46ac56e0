// scripts/stress also runs these under ThreadSanitizer.

#include <pthread.h>
#include <sys/time.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include <gated_scale/gated_scale.h>
#include <tiledag/runtime/cache/code_cache.h>

#include "harness.h"
#include "support/scratch_folder.h"

namespace tiledag::test {
namespace {

using testing::ElementsAre;

/// One call of each kind, on kernels that all callers share.
std::vector<std::function<void()>> every_kind_of_call(Device device) {
  const auto floats = [device](const std::vector<float>& values, const Dims& shape) {
    return tensor_of(values, shape, device);
  };
  const auto of = values_of<float>;
  const auto x = [floats] { return floats({1, -2, 3, 4}, {2, 2}); };
  const Kernel dag = compile<example::GatedScale<float>::OpDag>();
  const Kernel backward = compile<Grad<example::GatedScale<float>::OpDag>>();
  const Kernel centred = fuse([](const Value& a) { return a - sum(a, {0}); });
  const Kernel large = adding(5);
  return {
      [=] { EXPECT_THAT(of(dag({x(), floats({1, -1}, {2})}, {2})[0]), ElementsAre(2, 0, 6, 0)); },
      [=] { EXPECT_THAT(of(backward({x(), x(), x()}, {2})[0]), ElementsAre(2, 0, 6, 8)); },
      [=] { EXPECT_THAT(of(centred({x()})[0]), ElementsAre(-3, -4, -1, 2)); },
      [=] { EXPECT_TRUE(adds(large, 5, device, device.is_cuda() ? 1000 : kEnoughForThePool)); },
      [=] { EXPECT_TRUE(adds(adding(6), 6, device)); },  // another Kernel each time, of one graph
      [=] { EXPECT_THAT(of(ops::relu(x())), ElementsAre(1, 0, 3, 4)); },
      [=] { EXPECT_THAT(of(ops::softmax(floats({3, 3}, {2}), 0)), ElementsAre(0.5, 0.5)); },
      [=] { EXPECT_THAT(of(ops::matmul(x(), x())), ElementsAre(-5, -10, 15, 10)); },
      [=] {
        EXPECT_THAT(of(ops::max_pool2d_with_index(floats({1, 4, 3, 2}, {1, 2, 2}), 2)[0]),
                    ElementsAre(4));
      },
      [=] {
        EXPECT_THAT(of(ops::gumbel_softmax(floats({0, 999}, {2}), 1, true)[0]), ElementsAre(0, 1));
      },
      [=] {
        EXPECT_THAT(of(ops::accuracy(x(), tensor_of<int64_t>({0, 0}, {2}, device))[0]),
                    ElementsAre(0.5));
      },
  };
}

class ManyThreads : public OnEachDevice {};
TILEDAG_ON_EACH_DEVICE(ManyThreads);

TEST_P(ManyThreads, CompileEachKernelOnce) {
  in_new_process([] {
    const std::string compiles_of_one_thread = in_forked_child([] {
      for (const auto& call : every_kind_of_call(device())) call();
      return std::to_string(detail::compile_count());
    });
    const auto calls = every_kind_of_call(device());
    // Several threads begin with each call, so they both wait for a compile and run beside others.
    on_threads(32, [&](int thread) {
      for (size_t i = 0; i < 2 * calls.size(); ++i) calls[(thread + i) % calls.size()]();
    });
    EXPECT_EQ(std::to_string(detail::compile_count()), compiles_of_one_thread);
    EXPECT_GE(detail::compile_count(), std::ssize(calls));
  });
}

TEST_P(ManyThreads, KeepTheirCodeWhileOthersEvictIt) {
  in_new_process([] {
    const ScratchFolder cache;
    setenv("TILEDAG_CACHE_DIR", cache.path().c_str(), 1);
    unsetenv("TILEDAG_CACHE");
    const Kernel kept = adding(1);
    on_threads(8, [&](int thread) {
      for (int i = 0; i < 12; ++i) {
        crowd_code_cache(1 << 20);
        EXPECT_TRUE(adds(adding(2, name_with_late_number(100 * i + thread)), 2, device()));
        EXPECT_TRUE(adds(kept, 1, device()));
      }
    });
    EXPECT_GE(detail::eviction_rounds(), 3);
  });
}

TEST_P(ManyThreads, NeedNoLargeStack) {
  in_new_process([] {
    pthread_attr_t small_stack;
    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, 256 << 10);
    const auto work = [](void*) -> void* {
      for (const auto& call : every_kind_of_call(device())) call();
      const Kernel deep = fuse([](const Value& x) {
        Value y = x;
        for (int i = 0; i < 900; ++i) y = (y ^ x) + x;  // which takes turns at x and 0
        return y + x;
      });
      EXPECT_TRUE(adds(deep, 7, device()));
      return nullptr;
    };
    pthread_t thread;
    ASSERT_EQ(pthread_create(&thread, &small_stack, work, nullptr), 0);
    pthread_join(thread, nullptr);
  });
}

/// The blocked signals of each of the pool's threads. Bit n - 1 is for signal n.
std::vector<uint64_t> signal_masks_of_workers() {
  std::vector<uint64_t> masks;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream status(task.path() / "status");
    std::string line;
    if (!std::getline(status, line) || line != "Name:\ttiledag") continue;
    while (status >> line && line != "SigBlk:") {
    }
    status >> std::hex >> masks.emplace_back();
  }
  return masks;
}

void start_the_pool() {
  const Kernel kernel = adding(1);
  for (int call = 0; call < 1000 && signal_masks_of_workers().size() < 3; ++call)
    EXPECT_TRUE(adds(kernel, 1, Device::cpu(), 8 * kEnoughForThePool));
  ASSERT_EQ(signal_masks_of_workers().size(), 3);
}

TEST(PoolThreads, UseNoCpuWhenIdle) {
  using namespace std::chrono_literals;
  in_new_process([] {
    start_the_pool();
    std::this_thread::sleep_for(50ms);
    const auto before = cpu_time_of_process();
    std::this_thread::sleep_for(300ms);
    const std::chrono::duration<double, std::milli> used = cpu_time_of_process() - before;
    std::printf("CPU time in 300 ms of idling: %.3f ms\n", used.count());
    EXPECT_LT(used.count(), 10);
  });
}

TEST(PoolThreads, LeaveSignalsToTheProgramButNotFaults) {
  in_new_process([] {
    start_the_pool();
    for (const uint64_t blocked : signal_masks_of_workers()) {
      for (const int signal : {SIGINT, SIGTERM, SIGALRM, SIGCHLD, SIGUSR1})
        EXPECT_EQ(blocked >> (signal - 1) & 1, 1) << signal;
      for (const int signal : {SIGSEGV, SIGBUS})
        EXPECT_EQ(blocked >> (signal - 1) & 1, 0) << signal;
    }
  });
}

TEST(Signals, InterruptNoCall) {
  in_new_process([] {
    const ScratchFolder cache;
    setenv("TILEDAG_CACHE_DIR", cache.path().c_str(), 1);
    unsetenv("TILEDAG_CACHE");
    static std::atomic<int> caught;
    struct sigaction without_restart = {};
    without_restart.sa_handler = [](int) { ++caught; };
    sigaction(SIGALRM, &without_restart, nullptr);
    const itimerval often = {{0, 200}, {0, 200}};
    setitimer(ITIMER_REAL, &often, nullptr);
    const auto calls = every_kind_of_call(Device::cpu());
    const std::jthread other([&] { std::ranges::for_each(calls, [](auto& call) { call(); }); });
    for (const auto& call : calls) call();
    EXPECT_GT(caught, 0);
  });
}

}  // namespace
}  // namespace tiledag::test
