#include <support/devices.h>
#include <support/sample.h>
#include <threshold_faults/threshold_grad.h>

#include <cmath>

#include <tiledag/ops/framework/settings.h>
#include <tiledag/ops/registry.h>
#include <tiledag/verify/space.h>

namespace tiledag::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::StartsWith;

CheckReport checked(const Kernel& kernel, DType dtype, size_t count = 1, const Dims& shape = {8}) {
  return check(kernel, std::vector<TensorSpec>(count, TensorSpec(dtype, shape)),
               {.samples = 1 << 14});
}

/// Each finding, with its witness.
std::string findings_of(CheckReport report) {
  report.worst_error.reset();
  const std::string text = to_string(report);
  return text.substr(0, text.find("not examined"));
}

TEST(Check, FindsIntegersThatPassThroughF32) {
  const Kernel kernel = compile<Faulty<int32_t>>();
  const CheckReport report = checked(kernel, DType::i32, 2);
  ASSERT_EQ(report.findings.size(), 2U) << to_string(report);
  EXPECT_EQ(report.findings[0].message, "in1 goes from i32 to f32, which cannot hold every i32");
  EXPECT_EQ(report.findings[1].message,
            "in0 goes from i32 to i32 by way of f32, which cannot hold every i32");
  const Witness& witness = report.findings[1].witness;
  EXPECT_EQ(values_of<int32_t>(witness.inputs[0])[0], 16777217);
  EXPECT_EQ(values_of<int32_t>(kernel(witness.inputs, witness.vars)[0])[0], 16777216);

  EXPECT_EQ(findings_of(checked(compile<Right<int32_t>>(), DType::i32, 2)), "nothing found\n");
  EXPECT_EQ(findings_of(checked(compile<Faulty<int16_t>>(), DType::i16, 2)), "nothing found\n");
  const Kernel by_arithmetic =
      fuse([](Value a) { return cast(cast(a, DType::f32) - 1, DType::i32); });
  EXPECT_THAT(findings_of(checked(by_arithmetic, DType::i32)),
              StartsWith("cast chain: in0 goes from i32 to f32"));
}

TEST(Check, FindsIntegersThatPassThroughF64) {
  const Kernel kernel = fuse([](Value a) { return cast(abs(cast(a, DType::f64)), DType::i64); });
  const CheckReport report = checked(kernel, DType::i64);
  ASSERT_THAT(findings_of(report), StartsWith("cast chain: in0 goes from i64 to f64"));
  const std::vector<Tensor>& inputs = report.findings[0].witness.inputs;
  EXPECT_NE(values_of<int64_t>(kernel(inputs)[0])[0], std::abs(values_of<int64_t>(inputs[0])[0]));
  EXPECT_EQ(findings_of(checked(kernel, DType::i32)), "nothing found\n");

  const Kernel halved = fuse([](Value a) { return cast(cast(a, DType::f64) / 2, DType::u64); });
  EXPECT_THAT(findings_of(checked(halved, DType::u64)), StartsWith("cast chain: "));
}

TEST(Check, FindsIntegersThatAreComparedAsFloats) {
  for (const auto [dtype, middle] :
       {std::array{DType::i32, DType::f32}, {DType::i64, DType::f64}, {DType::i16, DType::bf16}}) {
    const Kernel equal = fuse([=](Value a, Value b) { return cast(a, middle) == cast(b, middle); });
    const CheckReport report = checked(equal, dtype, 2);
    ASSERT_THAT(findings_of(report), StartsWith("cast chain: in0 goes from "));
    const std::vector<Tensor>& inputs = report.findings[0].witness.inputs;
    EXPECT_NE(download(equal(inputs)[0]).bits, download(ops::eq(inputs[0], inputs[1])).bits);
    EXPECT_EQ(findings_of(checked(equal, DType::i8, 2)), "nothing found\n");
  }
  const Kernel masked = fuse([](Value a, Value b, Value x) {
    return select(cast(a, DType::f32) == cast(b, DType::f32), x, 0);
  });
  const TensorSpec ids(DType::i32, {8});
  EXPECT_THAT(findings_of(check(masked, {ids, ids, TensorSpec(DType::f32, {8})})),
              StartsWith("cast chain: "));
  const Kernel sign = fuse([](Value a) { return cast(a, DType::f32) > 0; });
  EXPECT_EQ(findings_of(checked(sign, DType::i32)), "nothing found\n");
}

TEST(Check, FindsIntegersThatPassThroughShorterOnes) {
  const auto by_way_of = [](DType middle) {
    return fuse([=](Value a) { return cast(cast(a, middle), DType::i64); });
  };
  EXPECT_THAT(findings_of(checked(by_way_of(DType::i32), DType::i64)),
              StartsWith("cast chain: in0 goes from i64 to i64 by way of i32"));
  EXPECT_EQ(findings_of(checked(by_way_of(DType::i32), DType::i16)), "nothing found\n");
  EXPECT_EQ(findings_of(checked(by_way_of(DType::u32), DType::i32)), "nothing found\n");
}

TEST(Check, FindsAnIndexThatOnlyALongAxisMakesTooLarge) {
  const Kernel kernel =
      fuse([](Value a) { return cast(cast(ops::argmax(a), DType::bf16), DType::i64); });
  EXPECT_THAT(findings_of(checked(kernel, DType::f32, 1, {1024})), StartsWith("cast chain: "));
  EXPECT_EQ(findings_of(checked(kernel, DType::f32, 1, {256})), "nothing found\n");
}

TEST(Check, FindsDoubleRoundingButNotRoundingToOddFirst) {
  const auto twice = [](Round::Mode first) {
    return fuse([=](Value a) { return cast(cast(a, DType::f32, first), DType::f16); });
  };
  const CheckReport report = checked(twice(Round::RINT), DType::f64);
  ASSERT_THAT(findings_of(report),
              StartsWith("double rounding: in0 is rounded from f64 to f32, and again to f16"));
  const double x = values_of<double>(report.findings[0].witness.inputs[0])[0];
  EXPECT_NE(float{float16_t(x)}, float{float16_t(static_cast<float>(x))});
  EXPECT_EQ(findings_of(checked(twice(Round::ODD), DType::f64)), "nothing found\n");
}

template <class T, class Constant>
Kernel plus_constant() {
  using Sum = Bind<Vec::Adds<T>, Bind<Vec::CopyIn<T>, Placeholder::In0<T>>, Constant>;
  return compile<DAGSch<Elems<Bind<Vec::CopyOut<T>, Placeholder::Out0<T>, Sum>>>>();
}

TEST(Check, FindsAConstantThatItsTypeCannotHold) {
  EXPECT_THAT(
      findings_of(checked(plus_constant<float16_t, MAKE_CONST(float16_t, 1e-8)>(), DType::f16)),
      StartsWith("constant: f16 cannot hold 1e-08, which becomes 0"));
  EXPECT_THAT(
      findings_of(checked(plus_constant<float16_t, MAKE_CONST(float, 70000)>(), DType::f16)),
      StartsWith("constant: f16 cannot hold 70000, which becomes inf"));
  EXPECT_THAT(findings_of(checked(plus_constant<int8_t, MAKE_CONST(int8_t, 300)>(), DType::i8)),
              StartsWith("constant: i8 cannot hold 300, which becomes 44"));
  EXPECT_THAT(findings_of(checked(fuse([](Value a) { return a * 16777217; }), DType::f32)),
              StartsWith("constant: f32 cannot hold 16777217"));
  EXPECT_EQ(findings_of(checked(plus_constant<float, MAKE_CONST(float, 0.1)>(), DType::f32)),
            "nothing found\n");
}

TEST(Check, FindsAStepThatOverflowsOnItsWayToAFiniteResult) {
  const Kernel softplus = fuse([](Value a) { return log1p(exp(a)); });
  const CheckReport report = checked(softplus, DType::f32);
  ASSERT_THAT(findings_of(report), StartsWith("overflow: exp(in0) gives inf in f32"));
  EXPECT_EQ(values_of<float>(softplus(report.findings[0].witness.inputs)[0])[0], INFINITY);

  EXPECT_THAT(
      findings_of(checked(fuse([](Value a) { return a / sqrt(a * a + 1); }), DType::f32)),
      AllOf(StartsWith("overflow: mul(in0, in0) gives inf"), HasSubstr("out0 is 0, and 1 in f64")));
  // An overflow that does no harm, and one of the result itself.
  EXPECT_EQ(findings_of(checked(fuse([](Value a) { return 1 / (1 + exp(-a)); }), DType::f32)),
            "nothing found\n");
  EXPECT_EQ(findings_of(checked(fuse([](Value a) { return exp(a); }), DType::f16)),
            "nothing found\n");
}

TEST(Check, TellsABadFormulaFromASensitiveProblem) {
  const CheckReport bad = checked(fuse([](Value a) { return exp(a) - 1; }), DType::f32);
  EXPECT_THAT(findings_of(bad), StartsWith("accuracy: "));
  EXPECT_GT(bad.worst_error->ulps, 1e6);

  const CheckReport sensitive =
      checked(fuse([](Value a, Value b) { return a * a - b; }), DType::f32, 2);
  EXPECT_EQ(findings_of(sensitive), "nothing found\n");
  EXPECT_GT(sensitive.worst_error->ulps, 16);

  const Kernel by_f32 = fuse([](Value a) { return cast(exp(cast(a, DType::f32)), DType::f64); });
  EXPECT_THAT(findings_of(checked(by_f32, DType::f64)), HasSubstr("accuracy: "));

  const double one_rounding =
      checked(fuse([](Value a) { return a / 3; }), DType::f32).worst_error->ulps;
  EXPECT_NEAR(one_rounding, 1.0 / 3, 1e-6);
}

TEST(Check, LooksThroughReductionsAndHandWrittenNodes) {
  const Kernel softmax = fuse([](Value a) { return exp(a) / sum(exp(a), {1}, true); });
  EXPECT_THAT(findings_of(checked(softmax, DType::f32, 1, {4096, 1024})), StartsWith("overflow: "));
  const Kernel variance = fuse([](Value a) { return mean(a * a) - mean(a) * mean(a); });
  EXPECT_THAT(findings_of(checked(variance, DType::f32)), StartsWith("accuracy: "));
  const Kernel product =
      fuse([](Value a, Value b) { return cast(ops::matmul(a, b), DType::f16) / 4096; });
  EXPECT_THAT(findings_of(checked(product, DType::f16, 2, {3, 3})),
              HasSubstr("overflow: f16(matmul(in0, in1))"));
}

TEST(Check, CutsDownShapesWhoseBroadcastIsLarge) {
  const Kernel outer = fuse([](Value a, Value b) { return amax(a * b); });
  const CheckReport report = check(
      outer, {TensorSpec(DType::f32, {4096, 1}), TensorSpec(DType::f32, {4096})}, {.samples = 1});
  EXPECT_THAT(report.not_examined, Contains(HasSubstr("larger than f32[256,1], f32[256]")));
}

TEST(Check, SaysWhatItDidNotExamine) {
  const CheckReport report = checked(fuse([](Value a) { return exp(a) - 1; }), DType::f64);
  EXPECT_THAT(report.not_examined, Contains(HasSubstr("operations in f64")));
  EXPECT_FALSE(report.worst_error);
}

// Each operator with f32 and one more of its dtypes; with TILEDAG_TEST_CASES, with all, and so many
// samples.
TEST(Check, IsQuietOnTheLibrary) {
  const int asked = test::case_count(0);
  size_t turn = 0;
  for (const detail::Operator* op : detail::library_operators()) {
    const std::span<const DType> dtypes = op->definition().dtypes;
    ++turn;
    for (const DType dtype : dtypes) {
      if (asked == 0 && dtype != DType::f32 && dtype != dtypes[turn % dtypes.size()]) continue;
      const detail::Example example = detail::example_of(*op, dtype, {4, 3});
      // Such as a sum of products of booleans.
      if (!detail::is_float(dtype) && !error_of([&] { op->bind(example.arguments()); }).empty())
        continue;
      const detail::BoundCall call = op->bind(example.arguments());
      const detail::verify::Subject subject = {
          call.variant->graph, {}, {}, {call.vars.begin(), call.vars.end()}};
      const CheckReport report =
          check_subject(subject, example.inputs, {0, asked == 0 ? 2048 : asked});
      EXPECT_TRUE(report.findings.empty())
          << op->signature().name << " of " << name_of(dtype) << ": " << findings_of(report);
    }
  }
}

}  // namespace
}  // namespace tiledag::test
