// Random graphs, dtypes, shapes, strides and alignments give the interpreter's bits under every
// legal schedule. TILEDAG_TEST_SEED and TILEDAG_TEST_CASES choose another, or a larger, sample.
// TILEDAG_TEST_SHRINK=1 shrinks a failure, which is slow, as each try compiles kernels.

#include <rapidcheck.h>

#include <set>

#include "setting.h"
#include "support/cases/random_case.h"
#include "support/devices.h"

namespace tiledag::test {
namespace {

class RandomCalls : public OnEachDevice {
 protected:
  /// Gives the schedules that ran.
  static std::set<std::string> check_cases(Reductions reductions) {
    rc::detail::TestParams sample;
    sample.seed = first_seed();
    sample.maxSuccess = setting("TILEDAG_TEST_CASES", device().is_cuda() ? 12 : 100);
    sample.disableShrinking = setting("TILEDAG_TEST_SHRINK", 0) == 0;

    std::set<std::string> schedules;
    const auto property = [&] {
      Choices choices([](int64_t n) {
        return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<int64_t>(0, n));
      });
      const Case call = random_case(choices, reductions);
      const std::string difference = check_case(
          call, device(), [&](std::string_view schedule) { schedules.emplace(schedule); });
      if (!difference.empty()) RC_FAIL(difference);
    };
    const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata(), sample);
    if (rc::detail::FailureResult failure; result.match(failure)) {
      ADD_FAILURE() << "case " << failure.numSuccess << " of TILEDAG_TEST_SEED=" << sample.seed
                    << ": " << failure.description;
    }
    EXPECT_TRUE(result.is<rc::detail::SuccessResult>());
    return schedules;
  }
};

TEST_P(RandomCalls, ElementwiseGraphsGiveTheInterpretersBits) {
  EXPECT_THAT(check_cases(Reductions::none), testing::IsSupersetOf({"rows", "general"}));
}

TEST_P(RandomCalls, ReductionsGiveTheInterpretersBits) {
  EXPECT_THAT(check_cases(Reductions::rounded),
              testing::IsSupersetOf({"inner reduce", "outer reduce"}));
}

TILEDAG_ON_EACH_DEVICE(RandomCalls);

}  // namespace
}  // namespace tiledag::test
