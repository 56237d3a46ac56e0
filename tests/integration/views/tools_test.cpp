// check, diff and the report, on graphs with views.

#include "support.h"

namespace tiledag::test {
namespace {

using testing::HasSubstr;
using Verdict = DiffReport::Verdict;

constexpr int64_t kFewSamples = 2000;

SpecList floats(const Dims& shape) { return {TensorSpec(DType::f32, shape)}; }

DiffReport diff_of(const Unary& a, const Unary& b, const Dims& shape) {
  return diff(fuse(a), fuse(b), floats(shape), {.samples = kFewSamples});
}

std::vector<std::string> kinds_found(const Unary& function, const Dims& shape) {
  std::vector<std::string> kinds;
  for (const Finding& finding :
       check(fuse(function), floats(shape), {.samples = kFewSamples}).findings)
    kinds.push_back(finding.kind);
  return kinds;
}

// At an extent of 2 or less they are the same.
TEST(ViewsInTools, DiffTellsARollFromAFlip) {
  const auto rolled = [](const Value& x) { return roll(x, 0, 1); };
  const auto flipped = [](const Value& x) { return flip(x, 0); };
  for (const int64_t extent : {3, 100'000}) {
    const DiffReport report = diff_of(rolled, flipped, {extent});
    ASSERT_EQ(report.verdict, Verdict::different);
    EXPECT_NE(shown(fuse(rolled)(report.witness->inputs)[0]),
              shown(fuse(flipped)(report.witness->inputs)[0]));
  }
}

TEST(ViewsInTools, AProofWithViewsIsOfTheGivenShapesAlone) {
  const DiffReport report = diff_of([](const Value& x) { return slice(x, 0, {0, 8}) * 3; },
                                    [](const Value& x) { return x * 3; }, {8});
  EXPECT_EQ(report.verdict, Verdict::proved_same);
  EXPECT_THAT(report.reason, HasSubstr("of these shapes"));
}

TEST(ViewsInTools, EmptyResultsAreNoPass) {
  const Unary tail = [](const Value& x) { return slice(x, 0, {9}); };
  const std::string words = "no result has an element at these shapes";
  EXPECT_THAT(error_of([&] { diff_of(tail, tail, {8}); }), HasSubstr(words));
  EXPECT_THAT(error_of([&] { kinds_found(tail, {8}); }), HasSubstr(words));
}

// Cut down as other graphs' inputs are, the rows would end before the fault.
TEST(ViewsInTools, CheckKeepsTheExtentsThatViewsNeed) {
  const Unary faulty = [](const Value& x) {
    return cat({slice(x, 1, {.stop = 600}), log1p(exp(slice(x, 1, {600})))}, 1);
  };
  EXPECT_THAT(kinds_found(faulty, {1 << 20, 604}), testing::Contains("overflow"));
}

TEST(ViewsInTools, CheckFollowsACastThroughAView) {
  const Unary narrowed = [](const Value& x) {
    return cast(flip(cast(x, DType::f16), 0), DType::f32);
  };
  EXPECT_THAT(kinds_found(narrowed, {4}), testing::Contains("cast chain"));
  const Unary sound = [](const Value& x) { return pad(flip(x, 0), 0, 1, 1) * 2; };
  EXPECT_THAT(kinds_found(sound, {4}), testing::IsEmpty());
}

TEST(ViewsInTools, ANumberThatGivesASizeIsSetAndNotSearched) {
  const Kernel early = fuse([](Value x, Value t, Value scale) { return pick(x, 0, t) * scale; });
  const Kernel late = fuse([](Value x, Value t, Value scale) { return pick(x, 0, t + 1) * scale; });
  EXPECT_EQ(error_of([&] { diff(early, late, floats({4})); }),
            "fused: a size comes from var0, so it cannot be searched; set it");
  const VerifyOptions options = {.vars = {2, 0.5}, .samples = kFewSamples};
  EXPECT_EQ(diff(early, late, floats({4}), options).verdict, Verdict::different);
  EXPECT_TRUE(check(early, floats({4}), options).findings.empty());
}

TEST(ViewsInTools, TheReportDrawsEachViewWithItsShape) {
  const Kernel kernel = fuse(
      [](const Value& x, const Value& t) { return windows(cat({slice(x, 1, {t}), -x}, 1), 1, 9); });
  const std::string page = html_report(kernel, floats({4, 6}), {}, {.vars = {3}});
  for (const char* words : {"slice [1]: f32[4,3]", "cat [1]: f32[4,9]", "window [1]: f32[4,1,9]",
                            "done by the places of loads and stores"})
    EXPECT_NE(page.find(words), std::string::npos) << words;
}

}  // namespace
}  // namespace tiledag::test
