#pragma once

// This program stands in for the C library's functions with which tiledag writes files and makes
// memory executable, so that a test can fail them, or die in them.

#include <functional>
#include <string>
#include <string_view>

namespace tiledag::test {

/// The names of the calls are the C library's, and these. A long write is made to stop halfway.
inline constexpr std::string_view kRestOfWrite = "the second half of a write";
inline constexpr std::string_view kOpenUnnamed = "openat with O_TMPFILE";

enum class FileSystem : unsigned char {
  as_it_is,
  basic,  ///< like NFS, it has no files without a name, and cannot swap two
};

/// While this lives, each such call of this thread first asks `decide` for an errno. 0 lets it
/// pass.
class SystemCalls {
 public:
  explicit SystemCalls(std::function<int(std::string_view)> decide,
                       FileSystem files = FileSystem::as_it_is);
  SystemCalls(const SystemCalls&) = delete;
  SystemCalls& operator=(const SystemCalls&) = delete;
  ~SystemCalls();

  const std::function<int(std::string_view)> decide;
  const FileSystem files;
  bool is_halfway = false;
};

bool has_unnamed_files(const std::string& folder);

/// Puts a disk of this size on a folder, for this process alone, and says whether it was allowed.
bool mount_small_disk(const std::string& folder, int kibibytes);
void make_disk_read_only(const std::string& folder);

}  // namespace tiledag::test
