#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

namespace tiledag::detail::gpu {

/// Collects indented lines of C++, and breaks the long ones after a comma.
class CodeWriter {
 public:
  template <class... Args>
  void line(fmt::format_string<const Args&...> format, const Args&... args) {
    append_line(fmt::vformat(format, fmt::make_format_args(args...)));
  }
  void lines(std::string_view text);
  /// A line that opens a block.
  template <class... Args>
  void open(fmt::format_string<const Args&...> format, const Args&... args) {
    const std::string head = fmt::vformat(format, fmt::make_format_args(args...));
    append_line(head.empty() ? "{" : head + " {");
    ++depth_;
  }
  /// Opens a loop of `counter` from 0 to `count`, which is unrolled.
  void open_unrolled(std::string_view counter, std::string_view count);
  void close(std::string_view after_brace = {});
  void blank() { text_ += '\n'; }

  const std::string& text() const { return text_; }

 private:
  void append_line(std::string_view line);

  std::string text_;
  size_t depth_ = 0;
};

std::string joined(const std::vector<std::string>& parts, std::string_view separator = ", ");

}  // namespace tiledag::detail::gpu
