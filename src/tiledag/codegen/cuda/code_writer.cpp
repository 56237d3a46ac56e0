#include <tiledag/codegen/cuda/code_writer.h>

#include <algorithm>
#include <ranges>

#include <tiledag/dag/ir/origins.h>

namespace tiledag::detail::gpu {

void CodeWriter::lines(std::string_view text) {
  for (const auto line : std::views::split(text, '\n')) append_line({line.begin(), line.end()});
}

void CodeWriter::open_unrolled(std::string_view counter, std::string_view count) {
  line("#pragma unroll");
  open("for (int {0} = 0; {0} < {1}; ++{0})", counter, count);
}

void CodeWriter::close(std::string_view after_brace) {
  --depth_;
  line("}}{}", after_brace);
}

void CodeWriter::append_line(std::string_view line) {
  constexpr size_t kColumns = 100;
  constexpr size_t kMaxIndent = 40;
  const size_t indent = std::min(2 * depth_, kMaxIndent);
  const bool is_comment = line.starts_with("//");
  std::string margin(indent, ' ');
  while (margin.size() + line.size() > kColumns) {
    const size_t comma = line.rfind(", ", kColumns - margin.size() - 1);
    if (comma == std::string_view::npos) break;
    text_.append(margin).append(line.substr(0, comma + 1)).append("\n");
    line.remove_prefix(comma + 2);
    margin = std::string(indent, ' ') + (is_comment ? "//   " : "    ");
  }
  text_.append(margin).append(line);
  if (const OriginRecorder* recorder = OriginRecorder::current();
      recorder != nullptr && recorder->origin >= 0)
    text_.append(kOriginComment).append(std::to_string(recorder->origin));
  text_ += '\n';
}

std::string joined(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) text.append(i == 0 ? "" : separator).append(parts[i]);
  return text;
}

}  // namespace tiledag::detail::gpu
