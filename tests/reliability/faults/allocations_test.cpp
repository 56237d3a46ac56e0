// Each of the library's own allocations fails in turn. LLVM's cannot be recovered from, so all code
// is compiled by a first run.

#include "allocations.h"

#include <thread>

#include <fmt/core.h>

#include <tiledag/runtime/cache/disk_cache.h>
#include <tiledag/tiledag.h>

#include "child.h"
#include "folders.h"
#include "support/devices.h"

namespace tiledag::test {
namespace {

using testing::ElementsAre;

/// Runs the part of a test that is to run out of memory.
struct Starved {
  /// A call that is refused is made again with enough memory, after `check_refusal`.
  template <class Call>
  auto operator()(Call call, const std::function<void()>& check_refusal = {}) {
    try {
      const PlannedAllocations planned(&plan);
      return call();
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("out of memory"));
      EXPECT_TRUE(plan.has_failed());
    }
    if (check_refusal) check_refusal();
    return call();
  }

  AllocationPlan plan;
};

/// A thread's own tables are new in each run, and are freed before the blocks are counted.
int64_t run_on_new_thread(const std::function<void(Starved&)>& test, AllocationPlan plan) {
  Starved starved = {plan};
  std::thread([&] {
    SCOPED_TRACE(testing::Message() << "allocation " << plan.fails_at);
    EXPECT_NO_THROW(test(starved));
  }).join();
  return starved.plan.count;
}

/// Past `most` allocations, an even sample of them fails. TILEDAG_TEST_CASES sets another bound.
void fail_each_allocation(const std::function<void(Starved&)>& test, int64_t most = 400) {
  if (const char* cases = std::getenv("TILEDAG_TEST_CASES")) most = std::stoll(cases);
  run_on_new_thread(test, {});
  const int64_t count = run_on_new_thread(test, {});
  ASSERT_GT(count, 0);
  const int64_t runs = std::min(count, most);
  for (int64_t run = 1; run <= runs && !testing::Test::HasFailure(); ++run) {
    for (const bool keeps_failing : {false, true}) {
      const int64_t blocks = live_blocks();
      run_on_new_thread(test, {.fails_at = run * count / runs, .keeps_failing = keeps_failing});
      const int64_t leaked = live_blocks() - blocks;
      EXPECT_LE(leaked, 0) << "after allocation " << run * count / runs;
    }
  }
  fmt::print("made {} of {} allocations fail\n", runs, count);
}

Tensor two_rows() { return tensor_of<float>({1, 2, 3, 4, 5, 6}, {2, 3}); }

Kernel centring() {
  return fuse(
      [](const Value& x) { return std::tuple(x + 1, x - sum(x, {0}, true) - sum(x, {1}, true)); });
}

TEST(Allocations, OfAFirstCall) {
  const Tensor x = two_rows();
  fail_each_allocation([&](Starved& starved) {
    const Kernel kernel = centring();
    const std::vector<Tensor> y = starved([&] { return kernel({x}); });
    EXPECT_THAT(values_of<float>(y[1]), ElementsAre(-10, -11, -12, -16, -17, -18));
  });
}

TEST(Allocations, OfACallInPlaceFailBeforeAnythingIsWritten) {
  const Kernel kernel = centring();
  fail_each_allocation([&](Starved& starved) {
    const Tensor x = two_rows();
    const Tensor y = two_rows();
    starved([&] { kernel.into({y, x}, {x}); },
            [&] {
              EXPECT_THAT(values_of<float>(x), ElementsAre(1, 2, 3, 4, 5, 6));
              EXPECT_THAT(values_of<float>(y), ElementsAre(1, 2, 3, 4, 5, 6));
            });
    EXPECT_THAT(values_of<float>(x), ElementsAre(-10, -11, -12, -16, -17, -18));
  });
}

TEST(Allocations, OfOperatorsAndHandWrittenNodes) {
  const Tensor x = two_rows();
  const Tensor ones = tensor_of<float>({1, 1, 1}, {3, 1});
  fail_each_allocation([&](Starved& starved) {
    const Tensor y = starved([&] { return ops::relu(ops::matmul(x, ones)); });
    starved([&] { ops::threshold_grad_v2_d.into(y, y, y, 7.0); });
    EXPECT_THAT(values_of<float>(y), ElementsAre(0, 15));
  });
}

TEST(Allocations, OfAnOperatorsFirstUse) {
  const Tensor x = two_rows();
  for (int nth = 1; nth <= 3; ++nth) {
    in_child([&] {
      Starved starved = {{.fails_at = nth, .keeps_failing = true}};
      const Tensor y = starved([&] { return ops::hardshrink(x, 4.0); });
      EXPECT_THAT(values_of<float>(y), ElementsAre(0, 0, 0, 0, 5, 6));
    });
  }
}

TEST(Allocations, OfMakingKernelsAndGraphs) {
  const ScratchFolder folder;
  const std::string path = folder.path("op.tdg");
  const SpecList inputs = {two_rows(), two_rows()};
  using Dag = ops::ThresholdGradV2DDag<float>::OpDag;
  const std::string expected = graph_of<Grad<Dag>>().text();
  fail_each_allocation([&](Starved& starved) {
    const Kernel fused = starved([] { return centring(); });
    const Kernel kernel = starved([] { return compile<Dag>(); });
    const Graph backward = starved([] { return graph_of<Grad<Dag>>(); });
    starved([&] { return kernel.graph(inputs); });
    starved([&] { backward.save(path); }, [&] { EXPECT_EQ(folder.count(), 0); });
    EXPECT_EQ(starved([&] { return Graph::load(path).text(); }), expected);
    std::filesystem::remove(path);
  });
}

TEST(Allocations, OfPlansSourceAndExports) {
  const ScratchFolder folder;
  const std::string path = folder.path();
  const SpecList inputs = {two_rows()};
  const Kernel kernel = fuse([](const Value& x) { return x + x; });
  const ExportOptions options = {.target = "sm_90"};
  const std::string plan = to_string(kernel.plan(inputs));
  const std::string source = kernel.inspect(Stage::cuda, inputs);
  export_kernel(kernel, inputs, path, options);
  const FolderContents exported = contents_of(path);
  fail_each_allocation(
      [&](Starved& starved) {
        starved([&] { kernel.prepare(inputs); });
        EXPECT_EQ(starved([&] { return to_string(kernel.plan(inputs)); }), plan);
        EXPECT_EQ(starved([&] { return kernel.inspect(Stage::cuda, inputs); }), source);
        starved([&] { export_kernel(kernel, inputs, path, options); });
        EXPECT_EQ(contents_of(path), exported);
      },
      60);
}

TEST(Allocations, NeverChangeWhatDiffFinds) {
  const Kernel product = fuse([](const Value& x) { return ops::matmul(x, x); });
  const Kernel same = fuse([](const Value& x) { return -ops::matmul(-x, -(-x)); });
  const SpecList inputs = {{DType::f32, {2, 2}}};
  const VerifyOptions options = {.samples = 16};
  const std::string expected = to_string(diff(product, same, inputs, options));
  fail_each_allocation(
      [&](Starved& starved) {
        EXPECT_EQ(starved([&] { return to_string(diff(product, same, inputs, options)); }),
                  expected);
      },
      30);
}

TEST(Allocations, OfTheDiskCache) {
  const ScratchFolder folder;
  const detail::DiskCache cache(folder.path(), 1 << 16);
  const std::string key = "key";
  const std::string code(5000, 'c');
  fail_each_allocation([&](Starved& starved) {
    std::optional<std::string> found;
    try {
      const PlannedAllocations planned(&starved.plan);
      cache.store(key, code);
      found = cache.load(key);
    } catch (const std::bad_alloc&) {
      cache.store(key, code);
      found = cache.load(key);
    }
    EXPECT_EQ(found, code);
    EXPECT_EQ(cache.clear().entries, 1);
  });
}

}  // namespace
}  // namespace tiledag::test
