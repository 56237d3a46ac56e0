#include <tiledag/base/fail.h>

namespace tiledag::detail {

void fail_with(fmt::string_view message, fmt::format_args args) {
  std::string text;
  // A zero in a name that the message quotes would end what().
  for (const char c : fmt::vformat(message, args)) {
    if (c == '\0') {
      text += "\\0";
    } else {
      text += c;
    }
  }
  throw Error(text);
}

namespace {

/// Its copies share its message.
const OutOfMemory& ready_made_error() {
  static const OutOfMemory error("out of memory: the host has no room left");
  return error;
}

[[gnu::constructor]] void make_error_while_there_is_memory() { ready_made_error(); }

}  // namespace

void fail_out_of_memory() { throw OutOfMemory(ready_made_error()); }

}  // namespace tiledag::detail
