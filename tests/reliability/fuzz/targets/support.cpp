#include "support.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <stdexcept>

namespace tiledag::fuzz {

void require(bool holds, std::string_view promise) {
  if (!holds) throw std::logic_error(fmt::format("a promise is broken: {}", promise));
}

std::vector<std::string> split_lines(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    lines.emplace_back(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(lines.back().size() + 1, text.size()));
  }
  return lines;
}

MemoryFile::MemoryFile(std::string_view bytes) : file_(memfd_create("input", MFD_CLOEXEC)) {
  require(write(file_.get(), bytes.data(), bytes.size()) == std::ssize(bytes), "a file is made");
}

std::string MemoryFile::path() const { return fmt::format("/proc/self/fd/{}", file_.get()); }

}  // namespace tiledag::fuzz
