// fork and exit, while other threads are in the library.

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <latch>
#include <thread>

#include <tiledag/ops/registry.h>
#include <tiledag/runtime/cuda/nvrtc_use.h>

#include "harness.h"

namespace tiledag::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

std::string verdict(bool is_right) { return is_right ? "right" : "wrong"; }

TEST(Fork, WhileOthersCompileAndLaunch) {
  in_new_process([] {
    std::atomic<int> newest = 0;
    const Kernel shared = adding(-1);
    const std::jthread compiling([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const int number = ++newest;
        EXPECT_TRUE(adds(adding(number), number));
      }
    });
    const std::jthread inspecting([&](const std::stop_token& stop) {
      while (!stop.stop_requested())
        shared.inspect(Stage::assembly, {TensorSpec(DType::i32, {9})}, "cpu:x86-64-v3");
    });
    const std::jthread launching([&](const std::stop_token& stop) {
      while (!stop.stop_requested())
        EXPECT_TRUE(adds(shared, -1, Device::cpu(), kEnoughForThePool));
    });
    for (int child = 0; child < 20; ++child) {
      ASSERT_EQ(in_forked_child([&] {
                  // The kernel that was being compiled, a new one, and the pool.
                  return verdict(adds(adding(newest), newest) && adds(adding(-2), -2) &&
                                 adds(shared, -1, Device::cpu(), kEnoughForThePool));
                }),
                "right");
    }
    EXPECT_GT(newest, 1);
  });
}

TEST(Fork, WhileAnotherThreadRunsTheFusedFunction) {
  in_new_process([] {
    const pid_t parent = getpid();
    std::latch entered(1);
    std::latch forked(1);
    const Kernel kernel = fuse([&](const Value& x) {
      if (getpid() == parent) {
        entered.count_down();
        forked.wait();
      }
      return x + 1;
    });
    const std::jthread tracing([&] { EXPECT_TRUE(adds(kernel, 1)); });
    entered.wait();
    EXPECT_EQ(in_forked_child([&] { return verdict(adds(kernel, 1)); }), "right");
    forked.count_down();
  });
}

TEST(Fork, WhileAnotherThreadMakesTheLibrarysStaticObjects) {
  in_new_process([] {
    const auto count_operators = [] { return verdict(detail::library_operators().size() > 100); };
    for (auto delay = 0us; delay < 2ms; delay += 100us) {
      const auto fork_after_delay = [&] {
        const std::jthread first_user(count_operators);
        std::this_thread::sleep_for(delay);
        return in_forked_child(count_operators);
      };
      ASSERT_EQ(in_forked_child(fork_after_delay), "right");
    }
  });
}

class ForkAfterCuda : public OnEachDevice {};
INSTANTIATE_TEST_SUITE_P(, ForkAfterCuda, testing::Values(Device::cuda(0)), device_label);

TEST_P(ForkAfterCuda, IsRefusedInTheChildAlone) {
  in_new_process([] {
    const Kernel kernel = adding(1);
    std::optional<Tensor> x = tensor<int>({1, 2, 3});
    kernel({*x});
    const std::jthread launching([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) EXPECT_TRUE(adds(kernel, 1, device()));
    });
    const std::function<void()> uses[] = {[&] { kernel({*x}); }, [&] { kernel.into({*x}, {*x}); },
                                          [&] { adding(2)({*x}); }, [&] { x->to(Device::cpu()); },
                                          [&] { Tensor::empty({3}, DType::f32, device()); }};
    for (const auto& use : uses)
      EXPECT_THAT(in_forked_child([&] { return error_of(use); }), HasSubstr("was forked from"));
    EXPECT_EQ(in_forked_child([&] {
                x.reset();
                kernel.prepare({TensorSpec(DType::i32, {9})}, "sm_80");
                return verdict(adds(kernel, 1));
              }),
              "right");
    EXPECT_THAT(values_of<int>(kernel({*x})[0]), testing::ElementsAre(2, 3, 4));
  });
}

/// Keeps the process alive for a while after its last destructor: streams are flushed last of all.
void linger_at_exit() {
  const auto linger = [](void*, const char*, size_t size) -> ssize_t {
    std::this_thread::sleep_for(300ms);
    return static_cast<ssize_t>(size);
  };
  std::fputc('.', fopencookie(nullptr, "w", {nullptr, linger, nullptr, nullptr}));
}

/// Returns once the thread has made so many kernels, and is at work on the next.
void start_compiling_for_ever(Device device, int first_number, int kernels) {
  const auto begun = std::make_shared<std::atomic<int>>(0);
  std::thread([=] {
    for (int number = first_number;; ++number) {
      ++*begun;
      if (!adds(adding(number), number, device, device.is_cuda() ? 3 : kEnoughForThePool))
        std::abort();
    }
  }).detach();
  while (*begun <= kernels) std::this_thread::sleep_for(1ms);
  std::this_thread::sleep_for(20ms);
}

class Exit : public OnEachDevice {};
TILEDAG_ON_EACH_DEVICE(Exit);

TEST_P(Exit, DuringTheFirstCompile) {
  in_new_process([] {
    linger_at_exit();
    start_compiling_for_ever(device(), 1, 0);
  });
}

TEST_P(Exit, WhileOthersCompileAndLaunch) {
  in_new_process([] {
    linger_at_exit();
    for (const int first_number : {1, 100'000}) start_compiling_for_ever(device(), first_number, 2);
  });
}

TEST_P(Exit, FromAThreadThatIsNotTheMainOne) {
  in_new_process([] {
    linger_at_exit();
    start_compiling_for_ever(device(), 1, 2);
    std::thread([] { std::exit(0); }).join();
  });
}

TEST_P(Exit, MayJoinAThreadThatGoesOnCompiling) {
  in_new_process([] {
    static std::atomic<int> kernels;
    static const std::jthread joined_at_exit([device = device()](const std::stop_token& stop) {
      const auto compile = [&] {
        return error_of([&] {
          const int number = ++kernels;
          if (!adds(adding(number), number, device)) std::abort();
        });
      };
      while (!stop.stop_requested() && compile().empty()) {
      }
      // NVRTC is gone by now, but LLVM is not.
      if (device.is_cuda() != (compile().find("is exiting") != std::string::npos)) std::abort();
    });
    while (kernels < 3) std::this_thread::sleep_for(1ms);
  });
}

// As from a handler of SIGINT.
TEST(ExitInsideNvrtc, WaitsOnlyForOtherThreads) {
  in_new_process([] {
    alarm(60);
    static std::latch entered(1);
    static std::atomic<bool> has_finished;
    std::thread([] {
      const detail::NvrtcUse others;
      entered.count_down();
      std::this_thread::sleep_for(100ms);
      has_finished = true;
    }).detach();
    entered.wait();
    std::atexit([] { _exit(has_finished ? 0 : 1); });
    const detail::NvrtcUse own;
    std::exit(1);
  });
}

TEST(StaticDestructors, MayStillCompile) {
  in_new_process([] {
    struct LastUser {
      ~LastUser() {
        bool is_right = false;
        error_of([&] { is_right = adds(adding(2), 2, Device::cpu(), kEnoughForThePool); });
        if (!is_right) std::abort();
      }
    };
    static const LastUser made_first_so_destroyed_last;
    EXPECT_TRUE(adds(adding(1), 1));
  });
}

}  // namespace
}  // namespace tiledag::test
