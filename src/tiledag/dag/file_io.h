#pragma once

// Files that users name. Every failure is an Error that gives the path and the cause.

#include <cstddef>
#include <string>
#include <string_view>

namespace tiledag::detail {

/// All of a file or pipe. One longer than `limit` bytes is refused without reading the rest.
std::string read_file(const std::string& path, size_t limit);

/// A file that appears whole at commit(), or not at all. It is written under a temporary name
/// beside its path. A link is followed, and a file that is replaced keeps its permissions. A device
/// or a pipe cannot be replaced, so it is written directly.
class PendingFile {
 public:
  explicit PendingFile(std::string path);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  void write(std::string_view bytes);
  /// Ends the writing, and reports a full disk. Close each of several files before committing any.
  void close();
  void commit();

 private:
  std::string path_;
  std::string target_;
  std::string temporary_;
  int descriptor_ = -1;
};

/// Writes a file whole, or not at all.
void write_file(const std::string& path, std::string_view bytes);

}  // namespace tiledag::detail
