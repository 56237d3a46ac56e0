#include "harness.h"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <latch>
#include <thread>

#include <fmt/core.h>

#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/runtime/cpu/thread_pool.h>

namespace tiledag::test {
namespace {

// A death test shows only its standard error.
[[noreturn]] void run_and_exit(const std::function<void()>& body) {
  setenv("TILEDAG_CACHE", "0", 1);
  detail::set_thread_count(4);
  body();
  const testing::TestResult& result =
      *testing::UnitTest::GetInstance()->current_test_info()->result();
  for (int i = 0; i < result.total_part_count(); ++i)
    std::fputs(testing::PrintToString(result.GetTestPartResult(i)).c_str(), stderr);
  std::exit(result.Failed() ? 1 : 0);
}

}  // namespace

void in_new_process(const std::function<void()>& body) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(run_and_exit(body), testing::ExitedWithCode(0), "");
}

std::string in_forked_child(const std::function<std::string()>& work) {
  constexpr unsigned kSecondsOfAHang = 240;
  int ends[2];
  if (pipe(ends) != 0) return "no pipe";
  const pid_t child = fork();
  if (child == 0) {
    alarm(kSecondsOfAHang);
    std::string text;
    const std::string error = error_of([&] { text = work(); });
    text += error;
    _exit(write(ends[1], text.data(), text.size()) == std::ssize(text) ? 0 : 1);
  }
  close(ends[1]);
  std::string text;
  char buffer[4096];
  for (ssize_t size; (size = read(ends[0], buffer, sizeof buffer)) > 0;) text.append(buffer, size);
  close(ends[0]);
  int status = -1;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status)) return fmt::format("the child died: {}", strsignal(WTERMSIG(status)));
  return status == 0 ? text : "the child failed";
}

void on_threads(int count, const std::function<void(int thread)>& work) {
  std::latch ready(count);
  std::vector<std::jthread> threads(count);
  for (int i = 0; i < count; ++i) {
    threads[i] = std::jthread([&, i] {
      ready.arrive_and_wait();
      EXPECT_EQ(error_of([&] { work(i); }), "");
    });
  }
}

Kernel adding(int number, const std::string& name) {
  return fuse([number](const Value& x) { return x + number; }, {.name = name});
}

bool adds(const Kernel& kernel, int number, Device device, int64_t count) {
  const int seven = 7;
  const Tensor x = Tensor::view(&seven, {count}, {0}).to(device);
  const Tensor y = kernel({x})[0].to(Device::cpu());
  const std::vector<int> expected(count, 7 + number);
  return std::memcmp(y.data<int>(), expected.data(), count * sizeof(int)) == 0;
}

void crowd_code_cache(size_t bytes) {
  static std::atomic<int> count;
  detail::cached_code(std::to_string(count++) + std::string(bytes, ' '),
                      [] { return std::make_shared<const int>(); });
}

std::string name_with_late_number(int number) {
  return std::string(1 << 10, 'k') + std::to_string(number);
}

std::chrono::nanoseconds cpu_time_of_process() {
  timespec time;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace tiledag::test
