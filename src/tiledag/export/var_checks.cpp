#include <tiledag/export/var_checks.h>

#include <cmath>

#include <fmt/format.h>

#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail::exporting {
namespace {

/// A long double holds every 64-bit integer.
std::string bound_text(Scalar exact) {
  if (is_integer(exact.dtype())) return format_scalar(exact) + ".0L";
  const double bound = as_double(exact);
  if (std::isinf(bound)) return bound < 0 ? "-__builtin_inf()" : "__builtin_inf()";
  return fmt::format("{:#}", bound);
}

}  // namespace

std::optional<std::string> rule_condition(const VarRule& rule, const std::string& value) {
  if (rule.holds.kind == NumberSet::Kind::whole) return std::nullopt;
  return fmt::format("{0}((long double){1} >= {2} && (long double){1} <= {3})",
                     rule.holds.kind == NumberSet::Kind::outside ? "!" : "", value,
                     bound_text(rule.holds.least), bound_text(rule.holds.most));
}

}  // namespace tiledag::detail::exporting
