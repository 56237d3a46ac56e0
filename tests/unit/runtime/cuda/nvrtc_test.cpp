// Compiling and reading CUDA, which needs no GPU and no driver.

#include <tiledag/runtime/cuda/nvrtc.h>

#include <filesystem>

#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/runtime/cuda/cuda_report.h>

#include "fresh_process.h"

namespace tiledag::fresh {
namespace {

using detail::choose_code;
using detail::Nvrtc;
using testing::Contains;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::Pair;

constexpr const char* kNoDriver = "TILEDAG_CUDA_DRIVER=/nowhere";

Kernel doubling_kernel() {
  return fuse([](const Value& x) { return x + x; });
}
TensorSpec long_vector() { return {DType::f32, {1 << 20}}; }

TEST(CodeChoice, FollowsWhatNvrtcAndTheDriverEachSupport) {
  const detail::NvrtcAbilities nvrtc = {{12, 4}, {70, 75, 80, 86, 90}};
  EXPECT_THAT(choose_code(nvrtc, {13, 0}, 90), FieldsAre(90, /*cubin=*/true));
  EXPECT_THAT(choose_code(nvrtc, {12, 0}, 90), FieldsAre(90, true));
  EXPECT_THAT(choose_code(nvrtc, {12, 0}, 89), FieldsAre(86, true));
  EXPECT_THAT(choose_code(nvrtc, {12, 8}, 120), FieldsAre(90, false));
  EXPECT_THAT([&] { choose_code(nvrtc, {12, 2}, 120); }, is_refused_with("too old for its PTX"));
  EXPECT_THAT([] { choose_code({{13, 0}, {75, 90}}, {12, 9}, 90); }, is_refused_with("nvrtc-cu12"));
  EXPECT_THAT([] { choose_code({{14, 0}, {80, 90}}, {14, 0}, 75); }, is_refused_with("sm_75"));
}

TEST(Offline, PtxIsForTheTargetThatWasAskedFor) {
  IN_FRESH_PROCESS(kNoDriver);
  for (const std::string target : {"sm_75", "sm_90"}) {
    const std::string ptx = doubling_kernel().inspect(Stage::ptx, {long_vector()}, target);
    EXPECT_THAT(ptx, HasSubstr(".target " + target));
    EXPECT_EQ(ptx.find('\0'), std::string::npos);
  }
}

TEST(Offline, SassShowsTheMachineInstructions) {
  IN_FRESH_PROCESS(kNoDriver);
  if (!detail::cuda_report().nvdisasm.found) GTEST_SKIP() << "needs nvdisasm";
  EXPECT_THAT(doubling_kernel().inspect(Stage::sass, {long_vector()}, "sm_80"),
              testing::AllOf(HasSubstr("LDG.E.128"), HasSubstr("FADD")));
}

TEST(Offline, APlanGivesRegistersAndSpills) {
  IN_FRESH_PROCESS(kNoDriver);
  const auto details = doubling_kernel().plan({long_vector()}, "sm_90").steps.at(0).details;
  EXPECT_THAT(details, Contains(Pair("registers", testing::MatchesRegex("[1-9][0-9]"))));
  EXPECT_THAT(details, Contains(Pair("spills", "0 bytes")));
}

TEST(Offline, ATargetThatDoesNotExistIsRefused) {
  for (const char* target : {"sm_70", "sm_77", "sm_999"}) {
    EXPECT_THAT([&] { doubling_kernel().plan({long_vector()}, target); }, is_refused_with(target));
  }
}

TEST(Nvrtc, SpillsAreCounted) {
  IN_FRESH_PROCESS(kNoDriver);
  // Two blocks of 1,024 threads leave each 32 registers, and 48 values must be held at once.
  const char* source = R"(
    extern "C" __global__ void __launch_bounds__(1024, 2) reverse(volatile float* x) {
      float held[48];
      _Pragma("unroll") for (int i = 0; i < 48; ++i) held[i] = x[i];
      _Pragma("unroll") for (int i = 0; i < 48; ++i) x[i] = held[47 - i];
    })";
  const detail::KernelResources resources = resources_of(Nvrtc::get().compile(source, {90}));
  EXPECT_EQ(resources.registers, 32);
  EXPECT_GE(resources.spilled_bytes, (48 - 32) * 4);
  EXPECT_GT(resources.stack_bytes, 0);
}

TEST(Nvrtc, EachSourceAndTargetIsCompiledOnceForAMachine) {
  IN_FRESH_PROCESS(kNoDriver, "TILEDAG_CACHE=1");
  std::string folder = testing::TempDir() + "tiledag-nvrtc-test-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  setenv("TILEDAG_CACHE_DIR", folder.c_str(), 1);
  const std::string source = R"(extern "C" __global__ void one(float* x) { *x = 1; })";

  const detail::CudaImage first = Nvrtc::get().compile(source, {80});
  EXPECT_THAT(first.cubin, testing::StartsWith("\177ELF"));
  EXPECT_THAT(Nvrtc::get().compile(source, {80}), FieldsAre(first.ptx, first.cubin, first.log));
  EXPECT_EQ(detail::compile_count(), 1);
  EXPECT_EQ(Nvrtc::get().compile(source, {80, /*cubin=*/false}).cubin, "");
  EXPECT_THAT(Nvrtc::get().compile(source, {90}).ptx, HasSubstr(".target sm_90"));
  EXPECT_EQ(detail::compile_count(), 3);
  std::filesystem::remove_all(folder);
}

TEST(Nvrtc, SourceThatDoesNotCompileIsOurFaultAndShowsTheLog) {
  IN_FRESH_PROCESS(kNoDriver);
  EXPECT_THAT([] { Nvrtc::get().compile("int x = undeclared;", {90}); },
              testing::ThrowsMessage<std::logic_error>(HasSubstr("undeclared")));
}

}  // namespace
}  // namespace tiledag::fresh
