// The CPU's paths, tiles, instructions and threads.

#include <algorithm>
#include <regex>
#include <set>

#include <tiledag/build_config.h>
#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/runtime/call/kernel_state.h>
#include <tiledag/runtime/cpu/thread_pool.h>
#include <tiledag/tiledag.h>
#include <tiledag/tiling/cpu/cpu_target.h>

#include "oracle.h"
#include "support/cases/machines.h"

namespace tiledag::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class CpuProducts : public testing::Test {
 protected:
  void SetUp() override {
    if (!detail::kHasLlvm) GTEST_SKIP() << "this build has no LLVM";
  }

  static SpecList specs(DType dtype, int64_t m, int64_t n, int64_t k, bool y_along_k = false) {
    return {TensorSpec(dtype, {n}), TensorSpec(dtype, {m, k}),
            TensorSpec(dtype, {k, n}, y_along_k ? Dims{1, k} : Dims{n, 1})};
  }

  /// The basic block that has the most of an instruction.
  static std::string hottest_block(const std::string& assembly, const std::string& instruction) {
    std::string hottest;
    for (size_t at = 0; at != std::string::npos;) {
      const size_t end = std::min(assembly.find("\n.LBB", at + 1), assembly.find(" %bb.", at + 1));
      const std::string block = assembly.substr(at, end - at);
      if (count_of(block, instruction) > count_of(hottest, instruction)) hottest = block;
      at = end;
    }
    return hottest;
  }
  static int count_of(const std::string& text, const std::string& part) {
    int count = 0;
    for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1))
      ++count;
    return count;
  }

  const Kernel addmm_ = fuse([](Value input, Value x, Value y) { return ops::addmm(input, x, y); });
};

TEST_F(CpuProducts, EachKindOfSizeHasItsPath) {
  const auto path = [&](int64_t m, int64_t n, int64_t k, bool y_along_k = false) {
    return addmm_.plan(specs(DType::f32, m, n, k, y_along_k), "cpu:x86-64-v3").schedule;
  };
  EXPECT_EQ(path(1024, 1024, 1024), "blocked");
  EXPECT_EQ(path(4096, 64, 64), "short K");
  EXPECT_EQ(path(1, 4096, 4096), "one row");
  EXPECT_EQ(path(4, 4096, 4096), "few rows");
  EXPECT_EQ(path(1, 4096, 4096, true), "one row, by dot products");
  EXPECT_EQ(path(4, 4096, 4096, true), "few rows, by dot products");
  EXPECT_EQ(path(4096, 1, 4096), "one row, by dot products");
  EXPECT_EQ(path(16, 16, 16), "small");
}

TEST_F(CpuProducts, TheTilesOfOtherProcessorsGiveRightResultsHere) {
  using detail::InstructionSet;
  const InstructionSet others[] = {InstructionSet::avx512, InstructionSet::neon,
                                   InstructionSet::avx2};
  RandomProducts random = {test_choices(2), Device::cpu(), MachineSize::small};
  for (int i = 0; i < case_count(24); ++i) {
    random.registers = registers_of(others[i % 3]);
    const DType dtype = i % 24 < 12 ? DType::bf16 : random.choices.among({DType::f32, DType::f64});
    const int64_t m =
        random.choices.one_in(3) ? random.choices.between(1, 9) : random.extent() + 12;
    const int64_t n = random.extent() + 16;
    const int64_t blocks = random.choices.below(4);
    const int64_t k = random.extent() + 64 * blocks;
    ASSERT_EQ(random.check_addmm(dtype, m, n, k, static_cast<Lying>(i / 3 % 2),
                                 static_cast<Lying>(i / 6 % 2)),
              "")
        << "case " << i;
  }
}

TEST_F(CpuProducts, EachTargetsTileStaysInItsRegisters) {
  struct Row {
    const char* target;
    DType dtype;
    const char* instruction;
    int count;  ///< in four steps along K
    const char* registers;
  };
  for (const Row& row : {Row{"cpu:x86-64-v3", DType::f32, "vfmadd", 48, "%ymm"},
                         Row{"cpu:x86-64-v4", DType::bf16, "vfmadd", 96, "%zmm"},
                         Row{"cpu:znver4", DType::f64, "vfmadd", 96, "%zmm"},
                         Row{"cpu:znver4", DType::bf16, "vdpbf16ps", 96, "%zmm"},
                         Row{"cpu:neoverse-n1", DType::f16, "fmla", 96, ".4s"},
                         Row{"cpu:neoverse-v2", DType::bf16, "bfdot", 96, ".8h"}}) {
    SCOPED_TRACE(row.target);
    const std::string loop = hottest_block(
        addmm_.inspect(Stage::assembly, specs(row.dtype, 4096, 4096, 4096), row.target),
        row.instruction);
    EXPECT_EQ(count_of(loop, row.instruction), row.count);
    EXPECT_THAT(loop, HasSubstr(row.registers));
    EXPECT_THAT(loop, Not(HasSubstr("Spill")));
  }
}

TEST_F(CpuProducts, TheF32AndF64PathsHaveNoConversion) {
  const std::regex conversion("fpext|fptrunc|fpto|tofp|x i16>|bfloat|half");
  const auto converts = [&](DType dtype, int64_t m) {
    return std::regex_search(addmm_.inspect(Stage::llvm, specs(dtype, m, 512, 512)), conversion);
  };
  EXPECT_FALSE(converts(DType::f32, 512));
  EXPECT_FALSE(converts(DType::f32, 1));
  EXPECT_FALSE(converts(DType::f64, 512));
  EXPECT_TRUE(converts(DType::f16, 1));
}

TEST_F(CpuProducts, TheThreadCountChangesNoBit) {
  const int usual = detail::thread_count();
  Choices choices = test_choices(3);
  for (const auto [m, n, k, y_lying] : {std::array{70, 100, 600, 0}, std::array{20, 30, 9000, 1},
                                        std::array{3, 700, 300, 0}, std::array{2, 300, 700, 1}}) {
    const Sample input = draw_sample(choices, DType::f32, {n}, Lying::by_rows, Device::cpu());
    const Sample x = draw_sample(choices, DType::f32, {m, k}, Lying::by_rows, Device::cpu());
    const Sample y =
        draw_sample(choices, DType::f32, {k, n}, static_cast<Lying>(y_lying), Device::cpu());
    std::set<std::vector<float>> results;
    for (const int threads : {1, 2, 7, 24}) {
      detail::set_thread_count(threads);
      // A kernel of its own is planned anew.
      const Tensor result = on_machine(addmm_, this_cpu())({input, x, y})[0];
      if (threads == 1) {
        EXPECT_EQ(beyond_bound(result, exact_product(x.exact, y.exact) + input.exact), "");
      }
      results.insert(values_of<float>(result));
    }
    EXPECT_EQ(results.size(), 1) << m << " x " << n << " x " << k;
  }
  detail::set_thread_count(usual);
}

TEST_F(CpuProducts, NewSizesRarelyCompile) {
  Choices choices = test_choices(4);
  const int64_t before = detail::compile_count();
  for (int i = 0; i < 200; ++i) {
    std::array<int64_t, 3> sizes = {};
    for (int64_t& size : sizes) size = choices.between(65, 3000);
    addmm_.prepare(specs(DType::f16, sizes[0], sizes[1], sizes[2]));
  }
  EXPECT_LE(detail::compile_count() - before, 3);
}

TEST_F(CpuProducts, ScratchMemoryIsBoundedAtAnySize) {
  for (const auto [m, n, k] : {std::array{100'000, 100'000, 100'000}, std::array{50, 1 << 24, 4096},
                               std::array{1 << 24, 50, 4096}, std::array{8, 1 << 24, 1 << 12}}) {
    const Plan plan = addmm_.plan(specs(DType::f64, m, n, k));
    ASSERT_EQ(plan.steps.size(), 1);
    const auto& details = plan.steps[0].details;
    const auto scratch =
        std::ranges::find(details, "scratch", [](const auto& fact) { return fact.first; });
    ASSERT_NE(scratch, details.end());
    EXPECT_LE(std::stoll(scratch->second), 10 << 20);
  }
}

}  // namespace
}  // namespace tiledag::test
