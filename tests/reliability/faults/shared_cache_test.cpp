// Many processes on one disk cache, while they are killed and its disk fails.

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <set>

#include <tiledag/build_config.h>
#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/runtime/cache/disk_cache.h>

#include "child.h"
#include "folders.h"
#include "numbered_kernel.h"
#include "system_calls.h"

namespace tiledag::test {
namespace {

using detail::DiskCache;

constexpr int kProcesses = 8;

/// Lets `spared` long writes pass, and dies in the middle of the next.
std::function<int(std::string_view)> die_in_write(int spared) {
  return [spared](std::string_view call) mutable {
    return call == kRestOfWrite && spared-- == 0 ? raise(SIGKILL) : 0;
  };
}

std::string code_for(int key) { return std::string(30'000 + key, static_cast<char>('a' + key)); }

class SharedCache : public testing::TestWithParam<FileSystem> {
 protected:
  void use_the_folder() const {
    setenv("TILEDAG_CACHE_DIR", path_.c_str(), 1);
    unsetenv("TILEDAG_CACHE");
  }

  int count_leftovers() const {
    int count = 0;
    for (const auto& [name, bytes] : contents_of(path_))
      count += name.ends_with(".partial") ? 1 : 0;
    return count;
  }

  bool leaves_nothing() const {
    return GetParam() == FileSystem::as_it_is && has_unnamed_files(folder_.path());
  }

  ScratchFolder folder_;
  std::string path_ = folder_.path("cache");
};

TEST_P(SharedCache, EightProcessesCompileWhileHalfAreKilledInMidWrite) {
  if (!detail::kHasLlvm) GTEST_SKIP() << "needs LLVM";
  constexpr int kKernels = 12;
  const auto run_all = [&](int first) {
    for (int i = 0; i < kKernels; ++i) EXPECT_TRUE(runs_kernel(1000 + (first + i) % kKernels));
  };
  std::vector<Child> children;
  children.reserve(kProcesses);
  for (int i = 0; i < kProcesses; ++i) {
    children.emplace_back([&] {
      use_the_folder();
      const SystemCalls watch(die_in_write(i % 2 == 1 ? i / 2 : -1), GetParam());
      run_all(i / 2);
      // One that found too many in the cache still has something to write.
      for (int own = 0; i % 2 == 1 && own <= i / 2; ++own) runs_kernel(2000 + 10 * i + own);
    });
  }
  for (int i = 0; i < kProcesses; ++i)
    EXPECT_EQ(children[i].wait(), i % 2 == 1 ? Child::End::killed : Child::End::passed);
  EXPECT_EQ(count_leftovers(), leaves_nothing() ? 0 : kProcesses / 2);

  in_child([&] {
    use_the_folder();
    const int64_t compiles = detail::compile_count();
    run_all(0);
    EXPECT_EQ(detail::compile_count(), compiles);
  });
}

TEST_P(SharedCache, NobodyReadsHalfAnEntryAmidKillsTrimsAndAVanishingFolder) {
  constexpr int64_t kLimit = 1 << 19;
  const DiskCache cache(path_, kLimit);
  auto& hits = shared_with_children<std::atomic<int>>();
  for (int round = 0; round < 6; ++round) {
    std::vector<Child> children;
    children.reserve(kProcesses);
    for (int i = 0; i < kProcesses; ++i) {
      children.emplace_back([&] {
        const SystemCalls watch(die_in_write(i % 2 == 1 ? 3 * round + i : -1), GetParam());
        for (int step = 0; step < 60; ++step) {
          cache.store(std::to_string(step % 20), code_for(step % 20));
          const int key = (step + 20 - i % 3) % 20;
          if (const auto found = cache.load(std::to_string(key))) {
            ASSERT_TRUE(*found == code_for(key));
            ++hits;
          }
          std::error_code raced;
          if (i == 0 && step % 25 == round) std::filesystem::remove_all(path_, raced);
        }
      });
    }
    for (int i = 0; i < kProcesses; ++i)
      EXPECT_EQ(children[i].wait(), i % 2 == 1 ? Child::End::killed : Child::End::passed);
  }
  EXPECT_GT(hits, 500);
  for (int key = 0; key < 3; ++key) cache.store(std::to_string(key), code_for(key));
  EXPECT_EQ(count_leftovers(), 0);
  EXPECT_LE(cache.usage().bytes, kLimit);
}

TEST_P(SharedCache, WhatAKillLeavesGoesAtTheNextTrimThoughThereIsRoom) {
  const DiskCache cache(path_, 1 << 20);
  const Child victim([&] {
    const SystemCalls watch(die_in_write(0), GetParam());
    cache.store("key", code_for(0));
  });
  ASSERT_EQ(victim.wait(), Child::End::killed);
  EXPECT_EQ(cache.load("key"), std::nullopt);
  EXPECT_EQ(cache.usage().bytes, leaves_nothing() ? 0 : 16384);  // half of the entry
  for (int key = 0; key < 5; ++key) cache.store(std::to_string(key), code_for(key));
  EXPECT_EQ(count_leftovers(), 0);
  EXPECT_EQ(cache.usage().entries, 5);
}

TEST_P(SharedCache, AnyCallThatFailsCostsOnlyAStore) {
  const DiskCache cache(path_);
  std::set<std::string_view> failed;
  for (int nth = 1, calls = 1; nth <= calls + 1; ++nth) {
    cache.store("key", code_for(0));
    calls = 0;
    {
      const SystemCalls watch(
          [&](std::string_view call) { return ++calls == nth ? (failed.insert(call), EIO) : 0; },
          GetParam());
      cache.store("key", code_for(1));
    }
    const std::string found = cache.load("key").value_or("");
    EXPECT_TRUE(found == code_for(0) || found == code_for(1));
    EXPECT_EQ(count_leftovers(), 0);
  }
  EXPECT_THAT(failed, testing::IsSupersetOf<std::string_view>(
                          {"openat", "write", kRestOfWrite, "renameat"}));
}

TEST_P(SharedCache, KernelsRunWhenItsDiskIsFullOrReadOnly) {
  if (!detail::kHasLlvm) GTEST_SKIP() << "needs LLVM";
  in_child([&] {
    if (!mount_small_disk(folder_.path(), 64)) GTEST_SKIP() << "may not mount a disk";
    use_the_folder();
    const SystemCalls watch([](std::string_view) { return 0; }, GetParam());
    const auto entries_after = [&](int kernel) {
      EXPECT_TRUE(runs_kernel(kernel));
      return DiskCache(path_).usage().entries;
    };
    EXPECT_EQ(entries_after(3000), 1);
    const std::string ballast = folder_.write("ballast", std::string(64 << 10, 'b'));
    EXPECT_EQ(entries_after(3001), 1);
    std::filesystem::remove(ballast);
    EXPECT_EQ(entries_after(3002), 2);
    std::filesystem::remove_all(path_);
    EXPECT_EQ(entries_after(3003), 1);
    make_disk_read_only(folder_.path());
    EXPECT_EQ(entries_after(3004), 1);
  });
}

INSTANTIATE_TEST_SUITE_P(, SharedCache, testing::Values(FileSystem::as_it_is, FileSystem::basic),
                         [](const auto& info) { return info.index == 0 ? "as_it_is" : "basic"; });

}  // namespace
}  // namespace tiledag::test
