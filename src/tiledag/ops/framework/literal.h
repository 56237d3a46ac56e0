#pragma once

// Arguments as text: in a schema's defaults, on the command line, and in messages.

#include <array>
#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <tiledag/base/float_environment.h>
#include <tiledag/ops/framework/argument.h>

namespace tiledag::detail {

/// An argument that is no tensor, read from text. Unlike an Argument, it owns what it holds.
class Literal {
 public:
  /// Takes None, True, 2.5, 3,3 or (3, 3), and text with or without quotes. Throws Error.
  Literal(Kind kind, std::string_view text);

  /// It lives as long as this object stays where it is.
  Argument argument() const;

 private:
  Argument::Form form_ = Argument::Form::number;
  Scalar number_;
  std::array<Argument, 2> pair_;
  Dims ints_;
  std::string text_;
};

/// Cuts a list, with or without brackets around it, at the commas that are in no parentheses.
std::vector<std::string_view> list_items(std::string_view list);

/// true, false, an integer, which is held as one, or a float, inf or nan.
Scalar parse_scalar(std::string_view text);
/// Such as 0,-1. An empty text has none.
Dims parse_integers(std::string_view text, char separator);
/// One of our names, or of NumPy's and PyTorch's.
DType parse_dtype(std::string_view text);

/// Such as "grad, x".
std::string comma_list(std::span<const std::string_view> names);
std::string comma_list(std::span<const DType> dtypes);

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
