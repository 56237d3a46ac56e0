#pragma once

#include <fmt/core.h>

#include <tiledag/base/error.h>

namespace tiledag::detail {

[[noreturn]] void fail_with(fmt::string_view message, fmt::format_args args);

/// Refuses the caller's input.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> message, const Args&... args) {
  fail_with(message, fmt::make_format_args(args...));
}

/// Reports a broken invariant, which no input should be able to cause.
[[noreturn]] inline void internal_error(std::string_view what) {
  throw std::logic_error(fmt::format("tiledag: internal error: {}", what));
}

}  // namespace tiledag::detail
