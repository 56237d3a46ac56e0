#pragma once

#include <charconv>
#include <optional>
#include <string_view>

#include <tiledag/base/float_environment.h>

namespace tiledag::detail {

/// Nothing, unless the whole text is a number in the type's range.
template <class Number>
std::optional<Number> whole_number(std::string_view text) {
  const DefaultFloatEnvironment environment;
  Number value = {};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace tiledag::detail
