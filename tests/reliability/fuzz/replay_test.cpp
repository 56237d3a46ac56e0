// The fuzzers' seeds, and each input with which they found a fault.

#include <gtest/gtest.h>

#include "targets/targets.h"

namespace tiledag::fuzz {
namespace {

TEST(FuzzInputs, AreAcceptedOrRefusedAsTheirNamesSay) {
  for (const Target& target : kTargets) {
    const std::vector<Input> inputs = inputs_of(target);
    EXPECT_FALSE(inputs.empty()) << target.name;
    for (const Input& input : inputs) {
      SCOPED_TRACE(std::string(target.name) + "/" + input.name);
      EXPECT_NO_THROW(EXPECT_NE(target.attempt(input.bytes), input.name.starts_with("refused")));
    }
  }
}

}  // namespace
}  // namespace tiledag::fuzz
