// Compares what cuda:0 computes with the interpreter. scripts/gpu-check runs it.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include <fmt/core.h>

#include <tiledag/runtime/code_cache.h>
#include <tiledag/runtime/cuda/cuda_report.h>
#include <tiledag/tiling/schedule_kind.h>

#include "gpu_check/checks.h"

namespace tiledag::test {
namespace {

constexpr int kSkipped = 77;
// After a fault every later call fails too.
constexpr int kMostFailures = 20;

struct CheckOptions {
  int seconds = 3600;  ///< no check starts later than this
  int sample = 1;      ///< one check in this many runs; above 1, none of the large ones
  std::string only;
};

CheckOptions parse_options(int argc, char** argv) {
  CheckOptions options;
  for (int i = 1; i < argc; i += 2) {
    const std::string name = i + 1 < argc ? argv[i] : "";
    if (name == "--seconds") {
      options.seconds = std::stoi(argv[i + 1]);
    } else if (name == "--sample") {
      options.sample = std::max(std::stoi(argv[i + 1]), 1);
    } else if (name == "--only") {
      options.only = argv[i + 1];
    } else {
      throw std::invalid_argument("usage: gpu_check [--seconds N] [--sample N] [--only TEXT]");
    }
  }
  return options;
}

class CheckRunner {
 public:
  explicit CheckRunner(CheckOptions options) : options_(std::move(options)) {}

  void run(std::vector<Check> checks, int sample, unsigned thread_count) {
    std::erase_if(checks, [&](const Check& check) {
      return check.name.find(options_.only) == std::string::npos;
    });
    // Mixed, so that a sample, or a run that is cut short, sees some of every kind.
    std::shuffle(checks.begin(), checks.end(), std::mt19937(0));
    checks.resize((checks.size() + sample - 1) / sample);
    chosen_ += static_cast<int>(checks.size());

    std::atomic<size_t> next = 0;
    const auto work = [&] {
      for (size_t i = next++; i < checks.size() && may_go_on(); i = next++) run_one(checks[i]);
    };
    std::vector<std::jthread> threads(thread_count);
    for (std::jthread& thread : threads) thread = std::jthread(work);
  }

  /// Prints the totals, and says whether all went well. Only a sample may leave something out.
  bool conclude() {
    const bool is_whole = options_.sample == 1 && options_.only.empty();
    bool is_complete = passed_ + failed_ == chosen_;
    for (const std::string_view schedule : detail::kScheduleNames) {
      const int runs = forced_runs_[schedule];
      fmt::print("{:>6} runs forced to {}\n", runs, schedule);
      if (runs == 0 && is_whole) is_complete = false;
    }
    fmt::print("{} checks passed, {} failed, {} were not reached; {} kernels were compiled\n",
               passed_.load(), failed_.load(), chosen_ - passed_ - failed_,
               detail::compile_count());
    return failed_ == 0 && passed_ > 0 && (is_complete || options_.sample > 1);
  }

 private:
  bool may_go_on() const {
    return failed_ < kMostFailures &&
           std::chrono::steady_clock::now() - start_ < std::chrono::seconds(options_.seconds);
  }

  void run_one(const Check& check) {
    std::string problem;
    try {
      problem = check.run([&](std::string_view schedule) {
        const std::lock_guard lock(mutex_);
        ++forced_runs_[schedule];
      });
    } catch (const std::exception& error) {
      problem = error.what();
    }
    const std::lock_guard lock(mutex_);
    if (!problem.empty()) {
      ++failed_;
      fmt::print("FAILED {}: {}\n", check.name, problem);
    } else if (++passed_ % 100 == 0) {
      fmt::print("{} of {} passed\n", passed_.load(), chosen_);
    }
    std::fflush(stdout);
  }

  CheckOptions options_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  int chosen_ = 0;
  std::atomic<int> passed_ = 0;
  std::atomic<int> failed_ = 0;
  std::mutex mutex_;
  std::map<std::string_view, int> forced_runs_;
};

int run_checks(const CheckOptions& options) {
  const detail::CudaReport report = detail::cuda_report();
  fmt::print("driver: {}\nNVRTC: {}\n", report.driver.text, report.nvrtc.text);
  if (!report.driver.found) return 2;
  if (!report.nvrtc.found) return kSkipped;
  fmt::print("GPU: {} (sm_{})\n", report.gpus[0].name, report.gpus[0].architecture);

  std::vector<Check> checks = kernel_checks();
  std::ranges::move(product_checks(report.gpus[0].architecture), std::back_inserter(checks));
  std::ranges::move(row_checks(), std::back_inserter(checks));
  if (options.sample == 1) std::ranges::move(large_checks(), std::back_inserter(checks));
  CheckRunner runner(options);
  runner.run(runtime_checks(), 1, 1);
  // Nearly all the time goes into NVRTC and the interpreter.
  runner.run(std::move(checks), options.sample, std::max(std::thread::hardware_concurrency(), 1U));
  return runner.conclude() ? 0 : 1;
}

}  // namespace
}  // namespace tiledag::test

int main(int argc, char** argv) {
  try {
    return tiledag::test::run_checks(tiledag::test::parse_options(argc, argv));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gpu_check: %s\n", error.what());
    return 2;
  }
}
