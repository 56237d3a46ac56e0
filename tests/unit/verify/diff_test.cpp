#include <support/devices.h>
#include <threshold_faults/threshold_grad.h>

#include <cmath>

#include <tiledag/build_config.h>

namespace tiledag::test {
namespace {

using testing::HasSubstr;
using Verdict = DiffReport::Verdict;

SpecList vectors_of(DType dtype, size_t count) {
  return std::vector<TensorSpec>(count, TensorSpec(dtype, {8}));
}

const VerifyOptions kBrief = {.samples = 1 << 13};

/// The witness, run as a user would, must show the difference.
std::string confirmed_difference(const Kernel& a, const Kernel& b, const SpecList& inputs,
                                 const VerifyOptions& options = {}) {
  const DiffReport report = diff(a, b, inputs, options);
  EXPECT_EQ(report.verdict, Verdict::different) << to_string(report);
  if (!report.witness) return {};
  const Witness& witness = *report.witness;
  EXPECT_NE(download(a(witness.inputs, witness.vars, options.call)[0]).bits,
            download(b(witness.inputs, witness.vars, options.call)[0]).bits);
  return witness.text;
}

TEST(Diff, FindsTheNegatedComparison) {
  for (uint64_t seed = 0; seed < 3; ++seed) {
    EXPECT_THAT(confirmed_difference(compile<Faulty<float>>(), compile<Right<float>>(),
                                     vectors_of(DType::f32, 2), {.seed = seed}),
                HasSubstr("in1 = nan"));
  }
  EXPECT_EQ(confirmed_difference(compile<Faulty<float>>(), compile<Right<float>>(),
                                 vectors_of(DType::f32, 2), {.vars = {1}}),
            "in0 = 1, in1 = nan\nout0 is 0 from Faulty<float>, and 1 from Right<float>");
}

TEST(Diff, FindsTheLeastIntegerThatF32Lacks) {
  for (uint64_t seed = 0; seed < 3; ++seed) {
    EXPECT_THAT(confirmed_difference(compile<Faulty<int32_t>>(), compile<Right<int32_t>>(),
                                     vectors_of(DType::i32, 2), {.seed = seed}),
                HasSubstr("16777217"));
  }
}

TEST(Diff, FindsTheEdgeAtAConstantOrAVar) {
  const SpecList x = vectors_of(DType::f64, 1);
  EXPECT_THAT(confirmed_difference(fuse([](Value a) { return a < 0.123456789; }),
                                   fuse([](Value a) { return a <= 0.123456789; }), x),
              HasSubstr("in0 = 0.123456789\n"));
  const Kernel below = fuse([](Value a, Value edge) { return a < edge; });
  const Kernel at_most = fuse([](Value a, Value edge) { return a <= edge; });
  EXPECT_THAT(confirmed_difference(below, at_most, x, {.vars = {77.7}}), HasSubstr("in0 = 77.7\n"));
  EXPECT_THAT(confirmed_difference(below, at_most, x), HasSubstr("in0 = 0, var0 = 0\n"));
}

TEST(Diff, FindsWhereSeveralOperandsAreAtTheirEdges) {
  const Kernel corner =
      fuse([](Value a, Value b, Value c) { return (a == 77) & (b == -1234567) & (c == 90210); });
  const Kernel never = fuse([](Value a, Value, Value) { return a != a; });  // NOLINT
  EXPECT_THAT(confirmed_difference(corner, never, vectors_of(DType::i32, 3)),
              HasSubstr("in0 = 77, in1 = -1234567, in2 = 90210"));
}

TEST(Diff, ShowsADifferenceOfLargeTensorsInSmallOnes) {
  const SpecList x = {TensorSpec(DType::i8, {260, 256})};
  const DiffReport report = diff(fuse([](Value a) { return amax(a, {1}); }),
                                 fuse([](Value a) { return amin(a, {1}); }), x, kBrief);
  ASSERT_TRUE(report.witness);
  EXPECT_EQ(report.witness->inputs[0].shape(), Dims({2, 2}));
}

TEST(Diff, TellsZerosApartButNotNans) {
  const SpecList x = vectors_of(DType::f16, 1);
  const Kernel same = fuse([](Value a) { return a; });
  EXPECT_THAT(confirmed_difference(same, fuse([](Value a) { return a + 0; }), x),
              HasSubstr("in0 = -0"));
  const DiffReport report =
      diff(same, fuse([](Value a) { return select(is_nan(a), -a, a); }), x, {.samples = 1 << 16});
  EXPECT_EQ(report.verdict, Verdict::proved_same);
  EXPECT_EQ(report.cases, 65536);
}

TEST(Diff, SweepsADomainForANeedleThatNoSampleWouldHit) {
  if (!detail::kHasLlvm) GTEST_SKIP() << "a sweep needs compiled code";
  const auto mixed = [](const Value& a, const Value& b, const Value& c) {
    return (cast(a, DType::i32) * 65536 + cast(b, DType::i32) * 256 + cast(c, DType::i32)) * 7919;
  };
  const Kernel needle = fuse([=](Value a, Value b, Value c) {
    return mixed(a, b, c) == static_cast<int32_t>((173U * 65536 + 91 * 256 + 202) * 7919);
  });
  const Kernel never = fuse([](Value a, Value, Value) { return a != a; });  // NOLINT
  EXPECT_THAT(confirmed_difference(needle, never, vectors_of(DType::u8, 3)),
              HasSubstr("in0 = 173, in1 = 91, in2 = 202"));

  const DiffReport report =
      diff(fuse([](Value a, Value b, Value c) { return a * (b + c); }),
           fuse([](Value a, Value b, Value c) { return a * b + a * c; }), vectors_of(DType::i8, 3));
  EXPECT_EQ(report.verdict, Verdict::proved_same);
  EXPECT_EQ(report.cases, 1 << 24);
}

TEST(Diff, ClaimsAProofOnlyWhereItHasOne) {
  const SpecList xs = vectors_of(DType::f64, 2);
  const Kernel sum_of_two = fuse([](Value a, Value b) { return a + b; });
  EXPECT_EQ(diff(sum_of_two, fuse([](Value a, Value b) { return a * 1 + b; }), xs).verdict,
            Verdict::proved_same);
  const DiffReport sampled =
      diff(sum_of_two, fuse([](Value a, Value b) { return a - -b; }), xs, kBrief);
  EXPECT_EQ(sampled.verdict, Verdict::none_found);
  EXPECT_THAT(to_string(sampled), HasSubstr("only sampled"));
  EXPECT_EQ(diff(fuse([](Value a) { return exp(a); }),
                 fuse([](Value a) { return exp(a); }, {.fast_math = true}),
                 vectors_of(DType::f32, 1), kBrief)
                    .verdict == Verdict::proved_same,
            false);
}

TEST(Diff, ComparesReductionsAtTheGivenShape) {
  const SpecList x = {TensorSpec(DType::f32, {5, 4})};
  const Kernel average = fuse([](Value a) { return mean(a, {1}); });
  EXPECT_EQ(diff(average, fuse([](Value a) { return sum(a, {1}) * 0.25; }), x, kBrief).verdict,
            Verdict::none_found);
  const Kernel skips_nan = fuse([](Value a) { return amax(select(is_nan(a), -INFINITY, a), {1}); });
  EXPECT_THAT(confirmed_difference(fuse([](Value a) { return amax(a, {1}); }), skips_nan, x),
              HasSubstr("f32[5,4] of 0 but for nan at ["));
}

TEST(Diff, RefusesToSearchTensorsThatWouldFillTheMemory) {
  const SpecList xs = {TensorSpec(DType::f32, {60'000, 1}), TensorSpec(DType::f32, {60'000})};
  const Kernel most = fuse([](Value a, Value b) { return amax(a * b); });
  const Kernel least = fuse([](Value a, Value b) { return amin(a * b); });
  EXPECT_THAT(error_of([&] { diff(most, least, xs, kBrief); }),
              HasSubstr("at most 67108864 elements, but here one has 3600000000"));
  EXPECT_EQ(diff(most, most, xs).verdict, Verdict::proved_same);
}

TEST(Diff, ComparesHandWrittenNodes) {
  const SpecList xs(std::vector<TensorSpec>(2, TensorSpec(DType::f32, {2, 2})));
  EXPECT_THAT(confirmed_difference(fuse([](Value a, Value b) { return ops::matmul(a, b); }),
                                   fuse([](Value a, Value b) { return ops::matmul(b, a); }), xs),
              HasSubstr("f32[2,2] {"));
}

TEST(Diff, OtherOutputsAreADifferenceAndOtherInputsAnError) {
  const SpecList x = vectors_of(DType::f32, 1);
  const Kernel same = fuse([](Value a) { return a; });
  const DiffReport report = diff(same, fuse([](Value a) { return sum(a); }), x);
  EXPECT_EQ(report.verdict, Verdict::different);
  EXPECT_THAT(report.reason, HasSubstr("gives f32[8], and the second gives f32[]"));
  EXPECT_THAT(error_of([&] { diff(same, compile<Right<float>>(), x); }), HasSubstr("Right<float>"));
  EXPECT_THAT(error_of([&] { diff(same, same, x, {.vars = {1}}); }), HasSubstr("has 0 Vars"));
}

}  // namespace
}  // namespace tiledag::test
