// Prints the worst error of each f32 function, as rows of docs/accuracy.md.

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <stdexcept>
#include <string>
#include <thread>

#include <fmt/core.h>

#include "meter.h"
#include "samples.h"

namespace tiledag::accuracy {
namespace {

using detail::Op;

constexpr const char* kUsage =
    "usage: scripts/accuracy [--fast] [--every N] [FUNCTION...]\n"
    "Measures the worst error of f32 functions (by default all) over all 2^32 inputs, or over "
    "2^27\n"
    "pairs of operands.\n"
    "  --fast     measure the fast math mode\n"
    "  --every N  measure only one batch of inputs in N\n";

struct Options {
  std::vector<Op> functions;
  bool fast_math = false;
  uint32_t stride = 1;
};

bool is_float_function(Op op) {
  return op == Op::rem || (detail::is_math(op) && op != Op::random_bits);
}

Options parse(std::span<char*> arguments) {
  Options options;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string word = arguments[i];
    if (word == "--fast") {
      options.fast_math = true;
    } else if (word == "--every" && i + 1 < arguments.size()) {
      const int64_t stride = std::strtoll(arguments[++i], nullptr, 10);
      if (stride < 1 || stride > 2048) throw std::invalid_argument("N must be from 1 to 2048");
      options.stride = stride;
    } else if (const auto op = detail::find_primitive(word); op && is_float_function(*op)) {
      options.functions.push_back(*op);
    } else {
      throw std::invalid_argument(fmt::format("'{}' is no function or option", word));
    }
  }
  if (options.functions.empty()) {
    for (const detail::Primitive& row : detail::primitives()) {
      if (is_float_function(row.op)) options.functions.push_back(row.op);
    }
  }
  return options;
}

WorstCase measure(const Function& function, uint32_t batches, uint32_t stride) {
  std::atomic<uint32_t> next = 0;
  const auto work = [&] {
    Meter meter(function);
    std::vector<float> x(kBatch);
    std::vector<float> y(kBatch);
    for (uint32_t batch = next++; batch < batches; batch = next++) {
      if (detail::primitive(function.op).arity == 1) {
        meter.measure_consecutive(batch * stride * kBatch);
      } else {
        draw_pairs(function.op, batch, x, y);
        meter.measure_pairs(x, y);
      }
    }
    return meter.worst();
  };
  std::vector<std::future<WorstCase>> workers(std::max(1U, std::thread::hardware_concurrency()));
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  WorstCase worst;
  for (auto& worker : workers) {
    const WorstCase found = worker.get();
    if (found.ulps > worst.ulps) worst = found;
  }
  return worst;
}

void print_table(const Options& options) {
  fmt::print("| function | worst error (ULP) | at | inputs |\n|---|---|---|---|\n");
  for (const Op op : options.functions) {
    const detail::Primitive& row = detail::primitive(op);
    const uint64_t inputs = uint64_t{1} << (row.arity == 1 ? 32 : 27);
    const auto batches = static_cast<uint32_t>(inputs / kBatch / options.stride);
    const WorstCase worst = measure(Function(op, options.fast_math), batches, options.stride);
    const std::string operands =
        row.arity == 1 ? fmt::format("{}", worst.x) : fmt::format("{}, {}", worst.x, worst.y);
    const bool is_all = row.arity == 1 && options.stride == 1;
    fmt::print("| {} | {:.2f} | {} | {} |\n", row.name, worst.ulps, worst.ulps > 0 ? operands : "",
               is_all ? "all" : std::to_string(uint64_t{batches} * kBatch));
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace tiledag::accuracy

int main(int argc, char** argv) {
  // Each of our own threads runs whole batches.
  setenv("TILEDAG_NUM_THREADS", "1", /*overwrite=*/1);
  try {
    tiledag::accuracy::print_table(tiledag::accuracy::parse({argv + 1, argv + argc}));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n%s", error.what(), tiledag::accuracy::kUsage);
    return 2;
  }
}
