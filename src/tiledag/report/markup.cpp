#include <tiledag/report/markup.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include <fmt/format.h>

namespace tiledag::detail::report {
namespace {

/// The bytes of the character at the front, or 0 if XML has no such character.
size_t character_length(std::string_view text) {
  const auto first = static_cast<uint8_t>(text[0]);
  if (first < 0x80)
    return (first >= ' ' && first != 0x7f) || first == '\t' || first == '\n' ? 1 : 0;
  const auto length = static_cast<size_t>(std::countl_one(first));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = first & 0x7f >> length;
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3f);
  }
  constexpr uint32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code < 0xe000;
  const bool exists = code >= kLeast[length] && code <= 0x10ffff && (code | 1) != 0xffff;
  return exists && !is_surrogate ? length : 0;
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  safe.reserve(text.size());
  while (!text.empty()) {
    const size_t length = character_length(text);
    switch (text[0]) {
      case '&': safe += "&amp;"; break;
      case '<': safe += "&lt;"; break;
      case '>': safe += "&gt;"; break;
      case '"': safe += "&quot;"; break;
      default: safe += length == 0 ? "\xef\xbf\xbd" : text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return safe;
}

std::string grouped(int64_t number) {
  std::string text = std::to_string(number);
  for (size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::string counted(int64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", grouped(number), noun, number == 1 ? "" : "s");
}

std::string with_prefix(double value, std::string_view unit) {
  constexpr const char* kPrefixes[] = {"p", "n", "µ", "m", "", "k", "M", "G", "T", "P", "E"};
  constexpr int kNone = 4;
  const int thousands =
      value > 0 ? static_cast<int>(std::floor(std::log10(value / 0.9995) / 3)) : 0;
  const int step = std::clamp(thousands, -kNone, 6);
  return fmt::format("{:.3g} {}{}", value / std::pow(1000, step), kPrefixes[step + kNone], unit);
}

}  // namespace tiledag::detail::report
