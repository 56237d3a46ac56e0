// Plans for named processors, so that nothing here depends on the machine that runs the test.

#include <tiledag/build_config.h>
#include <tiledag/tiledag.h>

#include "support/cases/random_case.h"
#include "support/devices.h"

namespace tiledag::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class CpuPlanner : public testing::Test {
 protected:
  void SetUp() override {
    if (!detail::kHasLlvm) GTEST_SKIP() << "this build has no LLVM";
  }

  static TensorSpec f32(const Dims& shape, const Dims& strides = {}) {
    return {DType::f32, shape, strides};
  }
  static Kernel threshold() { return compile<ops::ThresholdGradV2DDag<float>::OpDag>(); }
  static std::string detail_of(const Plan& plan, std::string_view name) {
    for (const auto& [key, value] : plan.steps.at(0).details) {
      if (key == name) return value;
    }
    return "";
  }

  const Target avx2_ = "cpu:x86-64-v3";
  const Target avx512_ = "cpu:x86-64-v4";
  const Target neon_ = "cpu:neoverse-n1";
};

TEST_F(CpuPlanner, PicksEachScheduleForItsLayout) {
  for (const Target& target : {avx2_, avx512_, neon_}) {
    const auto schedule = [&](const SpecList& inputs) {
      const Plan plan = threshold().plan(inputs, target);
      EXPECT_FALSE(plan.reason.empty());
      return plan.schedule;
    };
    EXPECT_EQ(schedule({f32({64, 32, 8}), f32({64, 32, 8})}), "flat");
    EXPECT_EQ(schedule({f32({64, 32}, {1, 64}), f32({64, 32}, {1, 64})}), "flat");
    EXPECT_EQ(schedule({f32({4096, 1024}), f32({1024})}), "rows");
    EXPECT_EQ(schedule({f32({4096, 1024}), f32({4096, 1})}), "rows");
    EXPECT_EQ(schedule({f32({100000, 3}), f32({3})}), "short rows");
    EXPECT_EQ(schedule({f32({100000, 3}), f32({100000, 1})}), "short rows");
    EXPECT_EQ(schedule({f32({64, 256, 7, 7}), f32({256, 1, 1})}), "short rows");
    EXPECT_EQ(schedule({f32({2048, 2048}), f32({2048, 2048}, {1, 2048})}), "transposed");
    EXPECT_EQ(schedule({f32({1000}), f32({1000}, {7})}), "general");
  }
}

TEST_F(CpuPlanner, StreamsOnlyOutputsThatLeaveTheCaches) {
  const auto assembly = [&](int64_t count) {
    return threshold().inspect(Stage::assembly, {f32({count}), f32({count})}, avx2_);
  };
  EXPECT_THAT(assembly(int64_t{1} << 26), HasSubstr("vmovnt"));
  EXPECT_THAT(assembly(int64_t{1} << 16), Not(HasSubstr("vmovnt")));
}

TEST_F(CpuPlanner, NarrowsTheStepWhenManyValuesAreLive) {
  const Kernel crowded = fuse([](const Value& x) {
    std::vector<Value> terms = {x};
    for (int i = 0; i < 14; ++i) terms.push_back(terms.back() * x);
    Value total = x;
    for (; !terms.empty(); terms.pop_back()) total += terms.back();
    return total;
  });
  EXPECT_EQ(detail_of(threshold().plan({f32({4096}), f32({4096})}, avx2_), "lanes"), "32");
  EXPECT_EQ(detail_of(crowded.plan({f32({4096})}, avx2_), "lanes"), "8");
}

TEST_F(CpuPlanner, UsesEachProcessorsRegistersAndConversions) {
  const Kernel scale = fuse([](const Value& x) { return x * 3; });
  const auto assembly = [&](const Target& target) {
    return scale.inspect(Stage::assembly, {{DType::f16, {4096}}}, target);
  };
  EXPECT_THAT(assembly(avx2_), testing::ContainsRegex("vcvtph2ps.*%ymm"));
  EXPECT_THAT(assembly(avx512_), testing::ContainsRegex("vcvtps2ph.*%zmm"));
  EXPECT_THAT(assembly(neon_),
              testing::AllOf(HasSubstr("fcvtl"), testing::ContainsRegex("fmul.*\\.4s")));
}

TEST_F(CpuPlanner, NeverContractsAProductAndASum) {
  const Kernel kernel = fuse([](const Value& a, const Value& b) { return a * b + a; });
  EXPECT_THAT(kernel.inspect(Stage::assembly, {f32({99}), f32({99})}, avx512_),
              Not(HasSubstr("vfmadd")));
  EXPECT_THAT(kernel.inspect(Stage::assembly, {f32({99}), f32({99})}, neon_),
              Not(HasSubstr("fmla")));
}

TEST_F(CpuPlanner, DoesWorkThatIsConstantAlongARowOnce) {
  const Kernel kernel = fuse([](const Value& x, const Value& scale) { return x * sqrt(scale); });
  const std::string assembly =
      kernel.inspect(Stage::assembly, {f32({100, 500}), f32({100, 1})}, avx2_);
  EXPECT_THAT(assembly, testing::AllOf(HasSubstr("vsqrtss"), Not(HasSubstr("vsqrtps"))));
}

TEST_F(CpuPlanner, GeneratesValidCodeForProcessorsThatAreNotAtHand) {
  for (uint64_t seed = 0; seed < 24; ++seed) {
    Choices choices = Choices::seeded(seed);
    const Case call = random_case(choices, seed % 3 == 0 ? Reductions::exact : Reductions::none);
    SpecList inputs;
    for (size_t i = 0; i < call.shapes.size(); ++i) {
      inputs.emplace_back(stored_dtype(call.graph.flat().inputs[i]), call.shapes[i],
                          call.inputs[i].strides);
    }
    for (const Target& target : {avx512_, neon_}) {
      EXPECT_NO_THROW(Kernel(call.graph).inspect(Stage::assembly, inputs, target, call.options))
          << describe_case(call);
    }
  }
}

TEST_F(CpuPlanner, RunsAReductionsVectorsAlongMemory) {
  const auto schedule = [&](const Dims& shape, int axis) {
    return fuse([&](const Value& x) { return sum(x, {axis}); }).plan({f32(shape)}, avx2_).schedule;
  };
  EXPECT_EQ(schedule({4096, 4096}, 1), "inner reduce");
  EXPECT_EQ(schedule({4096, 4096}, 0), "outer reduce");
  EXPECT_EQ(schedule({100000, 3}, 1), "short reduce");
}

}  // namespace
}  // namespace tiledag::test
