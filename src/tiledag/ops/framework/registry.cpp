#include <tiledag/ops/framework/registry.h>

#include <algorithm>

namespace tiledag::detail {

std::span<const Operator* const> library_operators() {
  static const auto* const library = [] {
    auto* operators = new std::vector<const Operator*>;
    for (const RegistryRow& row : registry_rows()) operators->push_back(&row.get());
    return operators;
  }();
  return *library;
}

const Operator* find_operator(std::string_view name) {
  const std::span<const RegistryRow> rows = registry_rows();
  const auto found = std::ranges::lower_bound(rows, name, {}, &RegistryRow::name);
  return found != rows.end() && found->name == name ? &found->get() : nullptr;
}

}  // namespace tiledag::detail
