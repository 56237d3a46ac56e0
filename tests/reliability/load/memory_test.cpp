// What grows without end in a program must not grow in the library. Each test does its work in two
// halves: the first fills the caches, and the second may add nothing. With TILEDAG_TEST_LONG=1, as
// in scripts/stress, the counts are those of a long life.

#include <dlfcn.h>
#include <malloc.h>
#include <unistd.h>

#include <barrier>
#include <fstream>
#include <thread>

#include <cuda_sim/control.h>
#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/runtime/process/process.h>

#include "harness.h"
#include "support/scratch_folder.h"

namespace tiledag::test {
namespace {

bool is_long_run() { return detail::is_switched_on("TILEDAG_TEST_LONG"); }

struct Usage {
  int64_t heap_kib = 0;
  int64_t resident_kib = 0;
  int64_t mappings = 0;
  /// Of memory that has no file. Neighbours merge into one mapping, so the count can hide a leak.
  int64_t executable_kib = 0;

  static Usage now() {
    Usage usage;
    malloc_trim(0);
    const struct mallinfo2 heap = mallinfo2();
    usage.heap_kib = static_cast<int64_t>(heap.uordblks + heap.hblkhd) >> 10;
    std::ifstream("/proc/self/statm") >> usage.resident_kib >> usage.resident_kib;
    usage.resident_kib *= getpagesize() >> 10;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line); ++usage.mappings) {
      if (line.find(" r-xp 00000000 00:00 0") == std::string::npos) continue;
      const uint64_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
      usage.executable_kib += static_cast<int64_t>(end - std::stoull(line, nullptr, 16)) >> 10;
    }
    return usage;
  }

  void print(int64_t count) const {
    std::printf("after %9ld: heap %6ld KiB, resident %6ld KiB, %4ld mappings, code %5ld KiB\n",
                count, heap_kib, resident_kib, mappings, executable_kib);
    std::fflush(stdout);
  }
};

/// Calls `work` for the two halves of [0, count).
void expect_no_growth(int64_t count, const std::function<void(int64_t begin, int64_t end)>& work,
                      int64_t heap_slack_kib = 256) {
  work(0, count / 2);
  const Usage before = Usage::now();
  before.print(count / 2);
  work(count / 2, count);
  const Usage after = Usage::now();
  after.print(count);
  EXPECT_LE(after.heap_kib, before.heap_kib + heap_slack_kib);
  EXPECT_LE(after.resident_kib, before.resident_kib + heap_slack_kib + 8192);
  EXPECT_LE(after.mappings, before.mappings * 5 / 4);
  EXPECT_LE(after.executable_kib, before.executable_kib * 5 / 4);
}

void expect_no_growth_from_each(int64_t count, const std::function<void(int64_t)>& work) {
  expect_no_growth(count, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end && !testing::Test::HasFailure(); ++i) work(i);
  });
}

class BoundedMemory : public testing::Test {
 protected:
  void SetUp() override {
    if (mallinfo2().uordblks == 0) GTEST_SKIP() << "a sanitizer has replaced malloc";
  }
};

TEST_F(BoundedMemory, EverNewKernels) {
  in_new_process([] {
    const int count = is_long_run() ? 20'000 : 400;
    constexpr int kThreads = 4;
    // The threads live on, with all that their own tables hold.
    std::barrier half(kThreads + 1);
    std::vector<std::jthread> threads(kThreads);
    for (int thread = 0; thread < kThreads; ++thread) {
      threads[thread] = std::jthread([&, thread] {
        for (const int begin : {0, count / 2}) {
          half.arrive_and_wait();
          for (int i = begin + thread; i < begin + count / 2; i += kThreads) {
            if (!is_long_run()) crowd_code_cache(1 << 19);
            EXPECT_TRUE(adds(adding(i, "k" + std::to_string(i)), i));
          }
          half.arrive_and_wait();
        }
        half.arrive_and_wait();
      });
    }
    const auto run_half = [&](int64_t, int64_t) {
      half.arrive_and_wait();
      half.arrive_and_wait();
    };
    expect_no_growth(count, run_half, /*heap_slack_kib=*/is_long_run() ? 2048 : 4096);
    half.arrive_and_wait();
    EXPECT_EQ(detail::compile_count(), count);
  });
}

TEST_F(BoundedMemory, ManyCalls) {
  in_new_process([] {
    const Kernel scaled = fuse([](const Value& x, const Value& by) { return x * by; });
    const Kernel two_steps = fuse([](const Value& x) { return sum(x - sum(x, {0})); });
    const Tensor x = tensor_of<int64_t>({1, 2, 3, 4}, {2, 2});
    expect_no_growth_from_each(is_long_run() ? 10'000'000 : 100'000, [&](int64_t i) {
      switch (i % 3) {
        case 0: ASSERT_EQ(scaled({x}, {i})[0].data<int64_t>()[3], 4 * i); break;
        case 1: ASSERT_EQ(ops::add(x, i).data<int64_t>()[3], 4 + i); break;
        default: ASSERT_EQ(*two_steps({x})[0].data<int64_t>(), -10);
      }
    });
  });
}

TEST_F(BoundedMemory, EverNewShapes) {
  in_new_process([] {
    const Kernel kernel = adding(1);
    const std::vector<int> sevens(1 << 20, 7);
    expect_no_growth_from_each(is_long_run() ? 200'000 : 10'000, [&](int64_t i) {
      const Tensor x = Tensor::view(sevens.data(), {2, 16 + i % 64}, {100 + i, 1});
      ASSERT_EQ(kernel({x})[0].data<int>()[20], 8);
    });
  });
}

TEST_F(BoundedMemory, EverNewKernelObjects) {
  in_new_process([] {
    expect_no_growth_from_each(is_long_run() ? 200'000 : 10'000,
                               [&](int64_t) { ASSERT_TRUE(adds(adding(1), 1)); });
  });
}

TEST_F(BoundedMemory, EverNewAttributesOfANode) {
  in_new_process([] {
    using Pool = Bind<Vec::MaxPool2d<float>, Bind<Vec::CopyIn<float>, Placeholder::In0<float>>>;
    const Kernel open =
        compile<DAGSch<Elems<Bind<Vec::CopyOut<float>, Placeholder::Out0<float>, Pool>>>>();
    const TensorSpec x(DType::f32, {1, 2, 2});
    expect_no_growth_from_each(is_long_run() ? 200'000 : 2000, [&](int64_t i) {
      const CallOptions options = {.attributes = {{"kernel_size", 2}, {"stride", 2 + i}}};
      ASSERT_EQ(open.plan({x}, options).outputs[0].shape, Dims({1, 1, 1}));
      const Kernel fixed =
          fuse([i](const Value& a) { return ops::max_pool2d_with_index(a, 1, 2 + i)[0]; });
      ASSERT_THAT(fixed.graph({x}).text(), testing::HasSubstr(std::to_string(2 + i)));
    });
  });
}

TEST_F(BoundedMemory, ShortLivedThreads) {
  in_new_process([] {
    const Tensor x = tensor_of(std::vector<float>(64 * 64, 1), {64, 64});
    expect_no_growth_from_each(is_long_run() ? 50'000 : 400, [&](int64_t) {
      std::thread([&] { EXPECT_EQ(ops::matmul(x, x).data<float>()[0], 64); }).join();
    });
  });
}

int64_t loaded_cuda_modules() {
  void* const driver = dlopen(std::getenv("TILEDAG_CUDA_DRIVER"), RTLD_LAZY);
  decltype(&tiledag_sim_counters) read_counters = nullptr;
  if (!detail::find_symbol(driver, "tiledag_sim_counters", read_counters)) return -1;
  TiledagSimCounters counters = {};
  read_counters(&counters);
  return static_cast<int64_t>(counters.module_loads - counters.module_unloads);
}

class CudaModules : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (loaded_cuda_modules() < 0) GTEST_SKIP() << "only the simulator counts modules";
  }

  // Each name is a module of its own.
  static void expect_at_most(int64_t most, const std::function<void(const Kernel&)>& use) {
    const ScratchFolder cache;
    setenv("TILEDAG_CACHE_DIR", cache.path().c_str(), 1);
    unsetenv("TILEDAG_CACHE");
    const int count = is_long_run() ? 20'000 : 600;
    int64_t peak = 0;
    for (int i = 0; i < count; ++i) {
      if (!is_long_run()) crowd_code_cache(1 << 19);
      use(adding(1, name_with_late_number(i)));
      peak = std::max(peak, loaded_cuda_modules());
      if ((i + 1) % (count / 2) == 0) Usage::now().print(i + 1);
    }
    std::printf("at most %ld of %d modules were loaded at once\n", peak, count);
    EXPECT_LE(peak, is_long_run() ? 2500 : most);
  }
};
INSTANTIATE_TEST_SUITE_P(, CudaModules, testing::Values(Device::cuda(0)), device_label);

TEST_P(CudaModules, AreUnloadedOnceEvicted) {
  in_new_process([] {
    expect_at_most(200, [](const Kernel& kernel) { EXPECT_TRUE(adds(kernel, 1, device())); });
  });
}

TEST_P(CudaModules, AreUnloadedEvenIfNoneIsEverLaunched) {
  in_new_process([] {
    expect_at_most(400, [](const Kernel& kernel) {
      kernel.prepare({TensorSpec(DType::i32, {3}, {}, device())});
    });
  });
}

}  // namespace
}  // namespace tiledag::test
