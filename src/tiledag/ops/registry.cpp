#include <tiledag/ops/registry.h>

#include <fmt/core.h>

#include <algorithm>

#include <tiledag/dag/element.h>

namespace tiledag::detail {
namespace {

std::string_view operator_name(const Operator& op) { return op.signature().name; }

}  // namespace

std::span<const Operator> library_operators() {
  // Never destroyed, since other threads may still be calling when the process exits.
  static const std::vector<Operator>* const library = [] {
    std::vector<Operator> operators = define_operators();
    std::ranges::sort(operators, {}, operator_name);
    return new std::vector<Operator>(std::move(operators));
  }();
  return *library;
}

const Operator* find_operator(std::string_view name) {
  const std::span<const Operator> library = library_operators();
  const auto found = std::ranges::lower_bound(library, name, {}, operator_name);
  return found != library.end() && operator_name(*found) == name ? &*found : nullptr;
}

std::string prototype(const Signature& signature) {
  std::string parameters = comma_list(signature.inputs);
  for (const Attribute& attribute : signature.attributes) {
    parameters += fmt::format(", {}={}", attribute.name, format_scalar(attribute.default_value));
  }
  return fmt::format("{}({})", signature.name, parameters);
}

std::string comma_list(std::span<const std::string_view> names) {
  std::string text;
  for (const std::string_view name : names) text.append(text.empty() ? "" : ", ").append(name);
  return text;
}

std::string comma_list(std::span<const DType> dtypes) {
  std::vector<std::string_view> names(dtypes.size());
  std::ranges::transform(dtypes, names.begin(), name_of);
  return comma_list(names);
}

}  // namespace tiledag::detail
