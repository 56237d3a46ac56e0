// What the planner chooses for products of real sizes, and what ptxas makes of it.

#include <tiledag/tiledag.h>

#include "needs_nvrtc.h"

namespace tiledag::test {
namespace {

using enum DType;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class ProductCode : public NeedsNvrtc {
 protected:
  static Kernel product(bool fast_math = false) {
    return fuse([](const Value& x, const Value& y) { return ops::matmul(x, y); },
                {.fast_math = fast_math});
  }
  static SpecList cube(DType dtype, int64_t side = 4096) {
    return {TensorSpec(dtype, {side, side}), TensorSpec(dtype, {side, side})};
  }

  static std::string detail_of(const Plan& plan, const std::string& name) {
    for (const auto& [key, value] : plan.steps.at(0).details) {
      if (key == name) return value;
    }
    return "";
  }

  /// The SASS of a call that is one step, with that schedule and no spills.
  static std::string sass_of(const Kernel& kernel, const SpecList& inputs, const Target& target,
                             const std::string& schedule) {
    const Plan plan = kernel.plan(inputs, target);
    EXPECT_EQ(plan.steps.size(), 1);
    EXPECT_EQ(plan.schedule, schedule);
    EXPECT_EQ(detail_of(plan, "spills"), "0 bytes") << to_string(plan);
    EXPECT_EQ(detail_of(plan, "stack"), "");
    return kernel.inspect(Stage::sass, inputs, target);
  }
};

TEST_F(ProductCode, NarrowFloatsUseTensorCoresAndAsynchronousCopies) {
  const Kernel layer = fuse([](const Value& x, const Value& weight, const Value& bias) {
    return ops::gelu(ops::linear(x, weight, bias));
  });
  SpecList with_bias = cube(bf16);
  with_bias.emplace_back(bf16, Dims{4096});
  for (const std::string& sass : {sass_of(product(), cube(f16), "sm_80", "tensor cores"),
                                  sass_of(layer, with_bias, "sm_90", "tensor cores")}) {
    EXPECT_THAT(sass, HasSubstr("HMMA.16816.F32"));
    EXPECT_THAT(sass, HasSubstr("LDSM.16"));
    EXPECT_THAT(sass, ContainsRegex("LDGSTS[A-Z0-9.]*\\.128"));
    EXPECT_THAT(sass, HasSubstr("STG.E.128"));
  }
  EXPECT_EQ(detail_of(layer.plan(with_bias, "sm_90"), "tile"), "128 x 256 x 64");
}

TEST_F(ProductCode, TuringHasTensorCoresForF16) {
  EXPECT_THAT(sass_of(product(), cube(f16), "sm_75", "tensor cores"), HasSubstr("HMMA.1688.F32"));
}

TEST_F(ProductCode, WideFloatsAreNeverConverted) {
  for (const DType dtype : {f32, f64}) {
    EXPECT_THAT(sass_of(product(), cube(dtype), "sm_90", "register tiles"),
                Not(ContainsRegex("HMMA|F2F")));
    EXPECT_THAT(product().inspect(Stage::ptx, cube(dtype), "sm_90"),
                Not(ContainsRegex("cvt\\.[a-z0-9.]*f(16|32|64)")));
  }
}

TEST_F(ProductCode, AComputedFactorReachesTensorCoresOnlyThroughACast) {
  for (const bool casts : {false, true}) {
    const Kernel kernel = fuse([=](const Value& x, const Value& y) {
      return ops::matmul(casts ? cast(tanh(x), bf16) : tanh(x), y);
    });
    EXPECT_EQ(kernel.plan(cube(bf16), "sm_90").steps.back().schedule,
              casts ? "tensor cores" : "register tiles");
  }
}

TEST_F(ProductCode, AChoiceAmongNarrowValuesNeedsNoCast) {
  const Kernel kernel =
      fuse([](const Value& x, const Value& y) { return ops::matmul(ops::relu(x), y); });
  EXPECT_THAT(sass_of(kernel, cube(bf16), "sm_90", "tensor cores"), HasSubstr("HMMA"));
}

TEST_F(ProductCode, FastMathAloneBringsTf32) {
  EXPECT_THAT(sass_of(product(true), cube(f32), "sm_80", "tensor cores"), HasSubstr("F32.TF32"));
}

TEST_F(ProductCode, OneRowStreamsItsWeights) {
  const Kernel dequantizing = fuse([](const Value& x, const Value& weight, const Value& scale) {
    return ops::linear(x, weight * scale);
  });
  const SpecList inputs = {TensorSpec(bf16, {1, 4096}), TensorSpec(i8, {4096, 4096}),
                           TensorSpec(bf16, {4096, 1})};
  EXPECT_THAT(sass_of(dequantizing, inputs, "sm_90", "few rows"), HasSubstr("LDG.E.64"));
}

}  // namespace
}  // namespace tiledag::test
