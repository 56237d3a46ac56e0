#include <tiledag/dag/file_io.h>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <memory>
#include <system_error>
#include <utility>

#include <tiledag/dag/fail.h>

namespace tiledag::detail {
namespace {

[[noreturn]] void fail_file(std::string_view verb, const std::string& path, int error = errno) {
  fail("cannot {} {}: {}", verb, path, std::generic_category().message(error));
}

void check_path(std::string_view verb, const std::string& path) {
  if (path.empty()) fail("cannot {} a file: its name is empty", verb);
  if (path.find('\0') != std::string::npos) fail("cannot {} a file: its name holds a NUL", verb);
}

/// With its last slash; empty for a bare name.
std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

/// The file that a path leads to, whether or not it exists yet.
std::string follow_links(const std::string& path) {
  constexpr int kMaxLinks = 40;
  std::string target = path;
  for (int links = 0; links < kMaxLinks; ++links) {
    char text[PATH_MAX];
    const ssize_t length = readlink(target.c_str(), text, sizeof text);
    if (length <= 0) return target;
    target = (text[0] == '/' ? "" : folder_of(target)) + std::string(text, length);
  }
  fail_file("write", path, ELOOP);
}

}  // namespace

std::string read_file(const std::string& path, size_t limit) {
  check_path("read", path);
  const auto close_file = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close_file)> file(std::fopen(path.c_str(), "rbe"));
  if (!file) fail_file("read", path);
  const auto check_size = [&](size_t size) {
    if (size > limit) fail("cannot read {}: it is longer than the limit of {} bytes", path, limit);
  };

  std::string bytes;
  struct stat status = {};
  if (fstat(fileno(file.get()), &status) == 0 && S_ISREG(status.st_mode)) {
    check_size(status.st_size);
    bytes.reserve(status.st_size);
  }
  while (std::feof(file.get()) == 0) {
    char chunk[1 << 14];
    const size_t count = std::fread(chunk, 1, sizeof chunk, file.get());
    if (std::ferror(file.get()) != 0) fail_file("read", path);
    check_size(bytes.size() + count);
    bytes.append(chunk, count);
  }
  return bytes;
}

PendingFile::PendingFile(std::string path) : path_(std::move(path)) {
  check_path("write", path_);
  struct stat status = {};
  const bool exists = stat(path_.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) fail_file("write", path_);
    return;
  }
  // A rename would get around the file's own protection.
  if (exists && access(path_.c_str(), W_OK) != 0) fail_file("write", path_);

  static std::atomic<unsigned> serial = 0;
  target_ = follow_links(path_);
  do {
    temporary_ = fmt::format("{}.tiledag-{}-{}.tmp", folder_of(target_), getpid(), serial++);
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (descriptor_ < 0 && errno == EEXIST);
  if (descriptor_ < 0) fail_file("write", path_);
  if (exists) fchmod(descriptor_, status.st_mode & 0777);
}

PendingFile::~PendingFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void PendingFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_file("write", path_);
    if (count > 0) bytes.remove_prefix(count);
  }
}

void PendingFile::close() {
  if (descriptor_ < 0) return;
  if (!temporary_.empty() && fsync(descriptor_) != 0 && errno != EINVAL) fail_file("write", path_);
  if (::close(std::exchange(descriptor_, -1)) != 0) fail_file("write", path_);
}

void PendingFile::commit() {
  close();
  if (temporary_.empty()) return;
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_file("write", path_);
  temporary_.clear();
}

void write_file(const std::string& path, std::string_view bytes) {
  PendingFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace tiledag::detail
