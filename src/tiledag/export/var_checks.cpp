#include <tiledag/export/var_checks.h>

#include <bit>
#include <cmath>

#include <fmt/format.h>

#include <tiledag/dag/element.h>

namespace tiledag::detail::exporting {
namespace {

/// Rounded toward zero, the ends of a 64-bit range are the last doubles inside it.
std::string bound_text(Scalar exact) {
  const auto bound = std::bit_cast<double>(convert(exact, DType::f64, Round::TRUNC));
  if (std::isinf(bound)) return bound < 0 ? "-__builtin_inf()" : "__builtin_inf()";
  return fmt::format("{:#}", bound);
}

}  // namespace

std::optional<std::string> rule_condition(const VarRule& rule, const std::string& value) {
  if (rule.holds.kind == NumberSet::Kind::whole) return std::nullopt;
  return fmt::format("{0}((double){1} >= {2} && (double){1} <= {3})",
                     rule.holds.kind == NumberSet::Kind::outside ? "!" : "", value,
                     bound_text(rule.holds.least), bound_text(rule.holds.most));
}

}  // namespace tiledag::detail::exporting
