#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tiledag::detail::report {

/// Text for an element or a quoted attribute, in HTML or XML. A control character, or a byte that
/// is not UTF-8, becomes U+FFFD.
std::string escaped(std::string_view text);

/// Such as "1,024", and "3 tiles".
std::string grouped(int64_t number);
std::string counted(int64_t number, std::string_view noun);
/// Three digits and an SI prefix, such as "16.8 MB" or "5.01 µs".
std::string with_prefix(double value, std::string_view unit);

extern const std::string_view kPageStyle;
extern const std::string_view kPageScript;

}  // namespace tiledag::detail::report
