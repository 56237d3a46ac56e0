// The system refuses memory, threads, or to run generated code.

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include <fmt/core.h>

#include <tiledag/build_config.h>
#include <tiledag/runtime/cpu/thread_pool.h>

#include "child.h"
#include "numbered_kernel.h"
#include "system_calls.h"

namespace tiledag::test {
namespace {

using testing::HasSubstr;

int64_t mapped_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * getpagesize();
}

/// While this lives, the heap has nothing free, and the process can map only so much more.
class ScarceMemory {
 public:
  explicit ScarceMemory(int64_t spare_bytes) {
    grow_stack();
    getrlimit(RLIMIT_AS, &usual_);
    rlimit limit = {static_cast<rlim_t>(mapped_bytes()), usual_.rlim_max};
    setrlimit(RLIMIT_AS, &limit);
    for (size_t size = 1 << 20; size >= sizeof ballast_; size /= 2) {
      while (void* block = std::malloc(size))
        *static_cast<void**>(block) = std::exchange(ballast_, block);
    }
    limit.rlim_cur += spare_bytes;
    setrlimit(RLIMIT_AS, &limit);
  }
  ScarceMemory(const ScarceMemory&) = delete;
  ScarceMemory& operator=(const ScarceMemory&) = delete;
  ~ScarceMemory() {
    setrlimit(RLIMIT_AS, &usual_);
    while (ballast_ != nullptr) std::free(std::exchange(ballast_, *static_cast<void**>(ballast_)));
  }

  /// A sanitizer has an allocator of its own, and an emulator ignores the limit.
  static bool can_be_made() {
    return Child([] {
             rlimit limit = {1, 1};
             if (mapped_bytes() > int64_t{1} << 40 || setrlimit(RLIMIT_AS, &limit) != 0) _exit(1);
             _exit(mmap(nullptr, 1 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) ==
                           MAP_FAILED
                       ? 0
                       : 1);
           }).wait() == Child::End::passed;
  }

 private:
  /// The limit holds for the main thread's stack too, and no program survives that.
  [[gnu::noinline]] static void grow_stack() {
    char room[1 << 20];
    static_cast<volatile char*>(room)[0] = 0;
  }

  rlimit usual_ = {};
  void* ballast_ = nullptr;
};

TEST(HostMemory, AnOutputOrATemporaryThatIsTooLargeIsAnError) {
  constexpr int64_t kSide = 1 << 24;
  const float one = 1;
  const Tensor column = Tensor::view(&one, {kSide, 1}, {0, 0});
  const Tensor row = Tensor::view(&one, {1, kSide}, {0, 0});
  const Kernel outputs = fuse([](const Value& a, const Value& b) { return std::tuple(-a, a * b); });
  const Kernel temporary =
      fuse([](const Value& a, const Value& b) { return sum(ops::matmul(a, b)); });
  for (const Kernel& kernel : {outputs, temporary}) {
    EXPECT_THAT(error_of([&] { kernel({column, row}); }), HasSubstr("out of memory"));
    // The first output, of 64 MiB, had been allocated.
    const int64_t before = mapped_bytes();
    for (int i = 0; i < 20; ++i) error_of([&] { kernel({column, row}); });
    if (before < int64_t{1} << 40) {
      EXPECT_LT(mapped_bytes() - before, 4 * kSide);
    }
    const Tensor three = tensor_of<float>({3}, {1, 1});
    EXPECT_EQ(*kernel({three, three}).back().data<float>(), 9);
  }
}

TEST(HostMemory, UnderAnyLimitAFirstCallIsRightOrAnErrorAndTheNextWorks) {
  if (!ScarceMemory::can_be_made()) GTEST_SKIP() << "the address space cannot be limited";
  int& refusals = shared_with_children<int>();
  int limits = 0;
  for (int64_t spare = 0; spare < 64 << 20; spare = spare * 3 / 2 + 40'000, ++limits) {
    in_child([&] {
      setenv("TILEDAG_CACHE", "0", 1);
      bool is_right = false;
      try {
        const ScarceMemory scarce(spare);
        is_right = runs_kernel(4000);
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), HasSubstr("out of memory"));
        ++refusals;
        is_right = runs_kernel(4000);
      }
      EXPECT_TRUE(is_right) << "with " << spare << " bytes";
    });
  }
  EXPECT_GT(refusals, 0);
  EXPECT_LT(refusals, limits);
  fmt::print("{} of {} limits were too low\n", refusals, limits);
}

TEST(HostMemory, WithNoThreadsACallRunsAloneAndALaterOneGetsThem) {
  if (!detail::kHasLlvm) GTEST_SKIP() << "needs LLVM";
  in_child([] {
    const auto set_default_stack = [](size_t bytes) {
      pthread_attr_t attributes;
      pthread_attr_init(&attributes);
      pthread_attr_setstacksize(&attributes, bytes);
      ASSERT_EQ(pthread_setattr_default_np(&attributes), 0);
    };
    const auto threads = [] {
      return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
    };
    const auto before = threads();
    const Tensor x = tensor_of(std::vector<float>(1 << 20, 2), {1 << 20});
    const auto is_right = [&] {
      return values_of<float>(ops::neg(x)) == std::vector<float>(1 << 20, -2);
    };
    detail::set_thread_count(3);
    set_default_stack(size_t{1} << 60);
    EXPECT_TRUE(is_right());
    EXPECT_EQ(threads(), before);
    set_default_stack(8 << 20);
    EXPECT_TRUE(is_right());
    EXPECT_GE(threads(), before + 2);
  });
}

TEST(ExecutableMemory, ThatIsRefusedOnceIsAskedForAgain) {
  if (!detail::kHasLlvm) GTEST_SKIP() << "needs LLVM";
  int nth = 1;
  for (int calls = 1; nth <= calls + 1; ++nth) {
    calls = 0;
    const std::string error = error_of([&] {
      const SystemCalls watch(
          [&](std::string_view call) { return call == "mprotect" && ++calls == nth ? EACCES : 0; });
      EXPECT_TRUE(runs_kernel(5000 + nth));
    });
    EXPECT_THAT(error, testing::AnyOf("", HasSubstr("Permission denied")));
    EXPECT_TRUE(runs_kernel(5000 + nth));
  }
  EXPECT_GT(nth, 3);
}

TEST(ExecutableMemory, ThatAPolicyForbidsIsAnErrorThatLeaksNothing) {
  if (!detail::kHasLlvm) GTEST_SKIP() << "needs LLVM";
  in_child([] {
    EXPECT_TRUE(runs_kernel(6000));
    constexpr int kDenyWriteExecute = 65;  // PR_SET_MDWE
    if (prctl(kDenyWriteExecute, 1L, 0L, 0L, 0L) != 0) GTEST_SKIP() << "needs Linux 6.3";
    EXPECT_THAT(error_of([] { runs_kernel(6001); }), HasSubstr("MemoryDenyWriteExecute"));
    const int64_t before = mapped_bytes();
    for (int i = 0; i < 200; ++i) error_of([] { runs_kernel(6001); });
    if (before < int64_t{1} << 40) {
      EXPECT_LT(mapped_bytes() - before, 100 * getpagesize());
    }
    EXPECT_TRUE(runs_kernel(6000));
  });
}

}  // namespace
}  // namespace tiledag::test
