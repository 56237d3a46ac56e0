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

}  // namespace tiledag::detail
