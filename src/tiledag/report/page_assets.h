#pragma once

#include <string_view>

namespace tiledag::detail::report {

extern const std::string_view kPageStyle;
extern const std::string_view kPageScript;

}  // namespace tiledag::detail::report
