#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <tiledag/base/error.h>
#include <tiledag/base/file_io.h>
#include <tiledag/cli/invocation.h>

namespace tiledag::fuzz {

/// Throws std::logic_error unless the promise holds.
void require(bool holds, std::string_view promise);

template <class Function>
bool is_accepted(Function function) {
  try {
    function();
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::vector<std::string> split_lines(std::string_view text);

/// A file that has a path, and is on no disk.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes);
  std::string path() const;

 private:
  detail::FileDescriptor file_;
};

/// Plans a call for a CPU and a GPU, and interprets it if it is small. A word is a SPEC,
/// NAME=VALUE, or "compile", which also has the call generated, run and differentiated. Throws
/// Error.
void try_call(detail::Invocation call, const std::vector<std::string>& words);

}  // namespace tiledag::fuzz
