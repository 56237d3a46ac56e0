// What would make LLVM end the process is an Error.

#include <cstring>

#include <tiledag/build_config.h>
#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/runtime/cache/disk_cache.h>
#include <tiledag/runtime/cpu/cpu_backend.h>

#include "child.h"
#include "folders.h"
#include "numbered_kernel.h"
#include "support/cases/machines.h"

namespace tiledag::test {
namespace {

using testing::HasSubstr;

class Llvm : public testing::Test {
 protected:
  void SetUp() override {
    if (!detail::kHasLlvm) GTEST_SKIP() << "needs LLVM";
  }

  /// Has LLVM compile for a false description of this machine, and then for the true one.
  static void expect_to_fail(void (*falsify)(detail::CpuTarget&), const std::string& reason) {
    if (!this_cpu().is_x86()) GTEST_SKIP() << "needs x86-64";
    in_child([&] {
      detail::CpuTarget target = this_cpu();
      falsify(target);
      const Kernel kernel = fuse([](const Value& x) { return fmod(x, 3); });
      const Tensor x = tensor_of<double>({4, 7}, {2});
      EXPECT_THAT(error_of([&] { on_machine(kernel, target)({x}); }), HasSubstr(reason));
      EXPECT_EQ(values_of<double>(kernel({x})[0]), std::vector<double>(2, 1));
      EXPECT_TRUE(runs_kernel(7000));
    });
  }

  ScratchFolder folder_;
};

TEST_F(Llvm, AFatalErrorIsThrown) {
  expect_to_fail([](detail::CpuTarget& target) { target = {{}, "i386", ""}; },
                 "64-bit code requested");
}

TEST_F(Llvm, ADiagnosticDoesNotExit) {
  expect_to_fail([](detail::CpuTarget& target) { target.features += ",-sse2"; }, "SSE2 disabled");
}

TEST_F(Llvm, AProcessorThatItCannotCompileForIsRefused) {
  const Kernel kernel = fuse([](const Value& x) { return x + x; });
  for (const std::string name : {"i386", "pentium4", "athlon-xp", "cortex-m4", "cortex-a9", "help",
                                 "native", "", "znver4,+sse"}) {
    EXPECT_THAT(error_of([&] { kernel.prepare({{DType::f32, {8}}}, "cpu:" + name); }),
                HasSubstr("unknown processor '" + name + "'"));
  }
}

TEST_F(Llvm, AnObjectFromTheCacheThatDoesNotLinkIsCompiledAgain) {
  const auto expect_compiles = [&](int count) {
    in_child([&] {
      setenv("TILEDAG_CACHE_DIR", folder_.path().c_str(), 1);
      unsetenv("TILEDAG_CACHE");
      const int64_t before = detail::compile_count();
      const Kernel kernel =
          fuse([](const Value& x) { return ops::fmod(x, 5.5); }, {.name = "wrapped"});
      EXPECT_EQ(*kernel({tensor_of<double>({7}, {1})})[0].data<double>(), 1.5);
      EXPECT_EQ(detail::compile_count() - before, count);
    });
  };
  expect_compiles(1);

  // After the checksum come the key's length, the key, and the object.
  FolderContents files = contents_of(folder_.path());
  files.erase("tiledag-tally");
  const std::string entry = files.begin()->second;
  uint64_t key_size = 0;
  std::memcpy(&key_size, entry.data() + 8, sizeof key_size);
  const std::string object = entry.substr(16 + key_size);
  const auto misspelt = [&](const std::string& symbol) {
    std::string changed = object;
    for (size_t at; (at = changed.find(symbol)) != std::string::npos;) changed[at] = 'q';
    return changed;
  };
  for (const std::string& bad :
       {std::string(), std::string(999, 'x'), object.substr(0, 40),
        object.substr(0, object.size() / 2), misspelt("wrapped"), misspelt("fmod")}) {
    detail::DiskCache(folder_.path()).store(entry.substr(16, key_size), bad);
    expect_compiles(1);
    expect_compiles(0);
  }
}

}  // namespace
}  // namespace tiledag::test
