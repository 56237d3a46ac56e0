#pragma once

#include <fmt/core.h>

#include <tiledag/dag/error.h>

namespace tiledag::detail {

/// Refuses the caller's input.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> message, const Args&... args) {
  throw Error(fmt::vformat(message, fmt::make_format_args(args...)));
}

/// Reports a broken invariant, which no input should be able to cause.
[[noreturn]] inline void internal_error(std::string_view what) {
  throw std::logic_error(fmt::format("tiledag: internal error: {}", what));
}

}  // namespace tiledag::detail
