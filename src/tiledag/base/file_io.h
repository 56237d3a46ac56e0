#pragma once

// Files are read up to a limit, and written whole or not at all. Every failure is an Error that
// gives the path and the cause.

#include <sys/types.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tiledag::detail {

/// Owns what `open` returned, be it a descriptor or a failure.
class FileDescriptor {
 public:
  explicit FileDescriptor(int number = -1) : number_(number) {}
  FileDescriptor(FileDescriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  FileDescriptor& operator=(FileDescriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~FileDescriptor() {
    if (number_ >= 0) close(number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

/// All of a file or pipe. One longer than `limit` bytes is refused without reading the rest.
std::string read_file(const std::string& path, size_t limit);

/// Gives 0, or the errno. A closed pipe or a limit on file size raises no signal.
int write_bytes(const FileDescriptor& file, std::string_view bytes);

/// A file that appears whole at commit(), or not at all. Until then it has no name, so a process
/// that is killed leaves nothing. Where the file system cannot do that, it has a temporary name.
class PendingFile {
 public:
  /// A user's file. A link is followed, and a file that is replaced keeps its owner and
  /// permissions. A device, a pipe or an open descriptor (/dev/stdout) cannot be replaced, and is
  /// written to.
  explicit PendingFile(std::string path);
  /// A private file that takes the place of whatever has that name. It is not synced to the disk.
  PendingFile(const FileDescriptor& folder, std::string name);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  void write(std::string_view bytes);
  void commit();

  static bool is_temporary_name(std::string_view name);

 private:
  friend void write_files(const std::vector<std::string>& paths,
                          const std::function<void(size_t, PendingFile&)>& fill);

  /// How to take back a file that has been given its name.
  enum class Undo : uint8_t { impossible, remove, swap_back };

  void create(mode_t mode);
  void choose_temporary_name(const std::function<bool(const char*)>& take);
  bool link_as(const char* name) const;
  void finish_writing();
  void publish(bool keeps_old);
  void withdraw();

  std::string path_;       ///< for messages
  FileDescriptor folder_;  ///< none for what is written directly
  std::string name_;
  std::string temporary_;
  FileDescriptor file_;
  bool is_synced_ = true;
  Undo undo_ = Undo::impossible;
};

/// Writes a file whole, or not at all.
void write_file(const std::string& path, std::string_view bytes);

/// Writes all of the files, or none. `fill` is given the number of a path, and its file.
void write_files(const std::vector<std::string>& paths,
                 const std::function<void(size_t, PendingFile&)>& fill);

}  // namespace tiledag::detail
