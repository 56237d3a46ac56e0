#pragma once

#include <fmt/core.h>

#include <new>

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

/// The host's memory ran out. Code that reads an Error as "such input is refused" lets this pass.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// Throws that, and allocates nothing. The public functions answer std::bad_alloc with this.
[[noreturn]] void fail_out_of_memory();

}  // namespace tiledag::detail
