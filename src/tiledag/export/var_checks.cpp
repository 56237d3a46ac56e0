#include <tiledag/export/var_checks.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

namespace tiledag::detail::exporting {
namespace {

/// The doubles in their order, with 0 in the middle.
double double_at(int64_t place) {
  return std::copysign(std::bit_cast<double>(std::abs(place)), static_cast<double>(place));
}

std::string bound_text(double bound) {
  if (std::isinf(bound)) return bound < 0 ? "-__builtin_inf()" : "__builtin_inf()";
  return fmt::format("{:#}", bound);
}

}  // namespace

std::optional<std::string> rule_condition(const VarRule& rule, const std::string& value) {
  const auto holds = [&](int64_t place) { return rule.holds(double_at(place)); };
  const auto infinity = std::bit_cast<int64_t>(HUGE_VAL);
  const int64_t starts[] = {std::bit_cast<int64_t>(1.0), std::bit_cast<int64_t>(0.5), 0};
  const auto* start = std::ranges::find_if(starts, holds);
  if (start == std::end(starts)) return std::nullopt;
  const auto last_toward = [&](int64_t outside) {
    int64_t inside = holds(outside) ? outside : *start;
    for (int64_t middle = 0; (middle = std::midpoint(inside, outside)) != inside;)
      (holds(middle) ? inside : outside) = middle;
    return inside;
  };
  const int64_t low = last_toward(-infinity);
  const int64_t high = last_toward(infinity);
  constexpr int64_t kSampleStep = int64_t{1} << 50;
  for (int64_t place = -infinity; place <= infinity; place += kSampleStep) {
    if (holds(place) != (place >= low && place <= high)) return std::nullopt;
  }
  const std::string least = bound_text(double_at(low));
  const std::string most = bound_text(double_at(high));
  return rule.holds(double{NAN})
             ? fmt::format("!((double){0} < {1} || (double){0} > {2})", value, least, most)
             : fmt::format("((double){0} >= {1} && (double){0} <= {2})", value, least, most);
}

}  // namespace tiledag::detail::exporting
