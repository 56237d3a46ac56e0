// Where the hardware's estimates of exp2 and of the reciprocal are used, and where they are not.

#include <regex>

#include <tiledag/dag/shapes/shapes.h>
#include <tiledag/runtime/cuda/toolkit.h>
#include <tiledag/tiledag.h>

#include "test_region.h"

namespace tiledag::detail::gpu_test {
namespace {

using testing::HasSubstr;
using testing::Not;

template <class Formula>
std::string ptx_of(Formula formula, bool is_fast = false) {
  return fuse(formula, {.fast_math = is_fast})
      .inspect(Stage::ptx, {TensorSpec(DType::bf16, {1 << 20})}, "sm_90");
}

TEST(Estimates, GeluHasNoDivision) {
  SKIP_WITHOUT_NVRTC();
  const std::string ptx = ptx_of([](Value x) { return ops::gelu(x); });
  EXPECT_THAT(ptx, HasSubstr("rcp.approx"));
  EXPECT_THAT(ptx, Not(testing::ContainsRegex(R"((div|rcp)\.rn)")));
}

TEST(Estimates, SiluAndSigmoidDivideOnlyForRareArguments) {
  SKIP_WITHOUT_NVRTC();
  const Kernel kernel =
      fuse([](Value x) { return ops::silu(x) + ops::gelu(x, "tanh") + sigmoid(x) + tanh(x); });
  const Layout flat = {DType::f32, {1}};
  Region region = make_region([](const Values& in) { return in; }, {999}, {flat}, {flat});
  const CallShapes call = {{region.extents}};
  region.graph = infer_shapes(kernel.graph({{DType::f32, region.extents}}).flat(), call).graph;
  EXPECT_EQ(simulate(region, fractions(region)).counters.float_divisions, 0);
}

TEST(Estimates, OnlyFastModeUsesTheHardwaresExponential) {
  SKIP_WITHOUT_NVRTC();
  const auto formula = [](Value x) { return exp(x) + sigmoid(x) + tanh(x) + erf(x) + erfc(x); };
  EXPECT_THAT(ptx_of(formula), Not(HasSubstr("ex2")));
  const std::string fast = ptx_of(formula, true);
  EXPECT_THAT(fast, HasSubstr("ex2.approx"));
  EXPECT_THAT(fast, Not(HasSubstr("div.")));
}

// The ISA's bound on rcp.approx is too loose to prove that one Newton step rounds correctly. That
// NVIDIA's own IEEE reciprocal is no more than that step does prove it.
TEST(Estimates, PtxasMakesAnIeeeReciprocalOfTheSameNewtonStep) {
  SKIP_WITHOUT_NVRTC();
  try {
    nvdisasm_path();
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  const std::string source = "extern \"C\" __global__ void k(float* x) { *x = __frcp_rn(*x); }";
  const std::string next = R"( ;\s+/\*\w+\*/\s+)";
  const std::regex step(R"(MUFU\.RCP (R\d+), (R\d+))" + next + R"(FFMA (R\d+), \2, \1, -1)" + next +
                        R"(FADD\.FTZ (R\d+), -\3, -RZ)" + next + R"(FFMA R\d+, \1, \4, \1 ;)");
  for (const int architecture : {75, 80, 86, 89, 90, 100, 120}) {
    if (!Nvrtc::get().abilities().supports(architecture)) continue;
    const std::string sass = disassemble(Nvrtc::get().compile(source, {architecture}).cubin);
    EXPECT_TRUE(std::regex_search(sass.substr(0, sass.find("EXIT")), step)) << sass;
  }
}

}  // namespace
}  // namespace tiledag::detail::gpu_test
