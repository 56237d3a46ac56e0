// Each line of a release's operators.schemas is "DTYPES: NAME(PARAMETERS) -> RESULTS". An operator
// may since have gained dtypes, a None, a default, or last parameters that have defaults.

#include <gmock/gmock.h>

#include <fstream>
#include <sstream>

#include <tiledag/ops/registry.h>

#include "releases.h"

namespace tiledag::test {
namespace {

void expect_takes_all_of(const detail::Parameter& now, const detail::Parameter& then) {
  SCOPED_TRACE(then.name);
  EXPECT_EQ(now.name, then.name);
  EXPECT_EQ(now.kind, then.kind);
  EXPECT_EQ(now.is_written, then.is_written);
  EXPECT_GE(now.takes_none, then.takes_none);
  EXPECT_LE(now.is_keyword_only, then.is_keyword_only);
  EXPECT_TRUE(then.default_text.empty() || now.default_text == then.default_text)
      << "the default is now '" << now.default_text << "'";
}

void expect_takes_all_of(const detail::Signature& now, const detail::Signature& then) {
  ASSERT_GE(now.parameters.size(), then.parameters.size());
  for (size_t i = 0; i < then.parameters.size(); ++i)
    expect_takes_all_of(now.parameters[i], then.parameters[i]);
  for (size_t i = then.parameters.size(); i < now.parameters.size(); ++i)
    EXPECT_NE(now.parameters[i].default_text, "") << now.parameters[i].name << " is new";

  // Their count is part of the C++ function's type.
  ASSERT_EQ(now.results.size(), then.results.size());
  for (size_t i = 0; i < then.results.size(); ++i) {
    EXPECT_EQ(now.results[i].name, then.results[i].name);
    EXPECT_EQ(now.results[i].is_optional, then.results[i].is_optional);
  }
}

void expect_is_still_offered(std::string_view line) {
  SCOPED_TRACE(line);
  const size_t colon = line.find(": ");
  const size_t schema = line.find('(');
  const std::string_view name = line.substr(colon + 2, schema - colon - 2);
  const detail::Operator* op = detail::find_operator(name);
  ASSERT_NE(op, nullptr);
  expect_takes_all_of(op->signature(), detail::Signature(name, line.substr(schema)));
  std::istringstream dtypes(std::string(line.substr(0, colon)));
  for (std::string dtype; dtypes >> dtype;)
    EXPECT_EQ(std::ranges::count(op->definition().dtypes, detail::parse_dtype(dtype)), 1) << dtype;
}

TEST(ReleasedOperators, TakeAllThatTheyTook) {
  int count = 0;
  for (const auto& path : stored_files(".schemas")) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line); ++count) expect_is_still_offered(line);
  }
  EXPECT_GT(count, 100);
}

}  // namespace
}  // namespace tiledag::test
