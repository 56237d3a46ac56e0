#include <tiledag/base/file_io.h>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <memory>
#include <system_error>
#include <utility>

#include <tiledag/base/fail.h>
#include <tiledag/base/threads.h>

namespace tiledag::detail {
namespace {

constexpr std::string_view kTemporaryPrefix = ".tiledag-";
constexpr std::string_view kTemporarySuffix = ".partial";
constexpr const char* kOwnDescriptors = "/proc/self/fd/";

[[noreturn]] void fail_file(std::string_view verb, const std::string& path, int error = errno) {
  fail("cannot {} {}: {}", verb, path, std::generic_category().message(error));
}

void check_path(std::string_view verb, const std::string& path) {
  if (path.empty()) fail("cannot {} a file: its name is empty", verb);
  if (path.find('\0') != std::string::npos) fail("cannot {} a file: its name holds a NUL", verb);
}

/// With its last slash.
std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

bool names_own_descriptor(const std::string& path) {
  char folder[PATH_MAX];
  char own[PATH_MAX];
  return realpath(folder_of(path).c_str(), folder) != nullptr &&
         realpath(kOwnDescriptors, own) != nullptr && std::string_view(folder) == own;
}

/// The file that a path leads to, whether or not it exists yet, or the descriptor that it names.
std::string follow_links(const std::string& path) {
  constexpr int kMaxLinks = 40;
  std::string target = path;
  for (int links = 0; links < kMaxLinks; ++links) {
    char text[PATH_MAX];
    const ssize_t length = readlink(target.c_str(), text, sizeof text);
    if (length <= 0 || names_own_descriptor(target)) return target;
    target = (text[0] == '/' ? "" : folder_of(target)) + std::string(text, length);
  }
  fail_file("write", path, ELOOP);
}

/// Whether what is written to a path cannot be taken back.
bool is_written_directly(const std::string& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 && !S_ISDIR(status.st_mode) &&
         (!S_ISREG(status.st_mode) || names_own_descriptor(follow_links(path)));
}

void copy_ownership(const struct stat& old, const FileDescriptor& file) {
  mode_t mode = old.st_mode & 0777;
  if (fchown(file.get(), old.st_uid, old.st_gid) != 0 && fchown(file.get(), -1, old.st_gid) != 0) {
    // Another group gets no more than everybody has.
    mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  }
  fchmod(file.get(), mode);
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

int write_bytes(const FileDescriptor& file, std::string_view bytes) {
  sigset_t fatal;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGPIPE);
  sigaddset(&fatal, SIGXFSZ);
  const BlockedSignals blocked(fatal);
  while (!bytes.empty()) {
    const ssize_t count = write(file.get(), bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (const int error = errno; error != EINTR) {
      constexpr timespec kNoWait = {};
      if (error == EPIPE || error == EFBIG) sigtimedwait(&fatal, nullptr, &kNoWait);
      return error;
    }
  }
  return 0;
}

PendingFile::PendingFile(std::string path) : path_(std::move(path)) {
  check_path("write", path_);
  struct stat old = {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail_file("write", path_);
  if (exists && !S_ISREG(old.st_mode)) {
    file_ = FileDescriptor(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
    if (!file_) fail_file("write", path_);
    return;
  }

  const std::string target = follow_links(path_);
  name_ = target.substr(target.rfind('/') + 1);
  if (exists && names_own_descriptor(target)) {
    // To open the file again would lose the place in it, as after a shell's >>.
    file_ = FileDescriptor(fcntl(std::stoi(name_), F_DUPFD_CLOEXEC, 0));
    if (!file_) fail_file("write", path_);
    return;
  }

  // A rename would get around the file's own protection.
  if (exists && access(path_.c_str(), W_OK) != 0) fail_file("write", path_);
  folder_ = FileDescriptor(open(folder_of(target).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!folder_) fail_file("write", path_);
  create(exists ? 0600 : 0666);
  if (exists) copy_ownership(old, file_);
}

PendingFile::PendingFile(const FileDescriptor& folder, std::string name)
    : path_(name),
      folder_(fcntl(folder.get(), F_DUPFD_CLOEXEC, 0)),
      name_(std::move(name)),
      is_synced_(false) {
  create(0600);
}

PendingFile::~PendingFile() {
  if (!temporary_.empty()) unlinkat(folder_.get(), temporary_.c_str(), 0);
}

bool PendingFile::is_temporary_name(std::string_view name) {
  return name.starts_with(kTemporaryPrefix) && name.ends_with(kTemporarySuffix);
}

void PendingFile::create(mode_t mode) {
  // A file with no name can be given one only through /proc.
  if (access(kOwnDescriptors, X_OK) == 0)
    file_ = FileDescriptor(openat(folder_.get(), ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, mode));
  if (file_) return;
  choose_temporary_name([&](const char* name) {
    file_ =
        FileDescriptor(openat(folder_.get(), name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    return static_cast<bool>(file_);
  });
}

void PendingFile::choose_temporary_name(const std::function<bool(const char*)>& take) {
  static std::atomic<unsigned> serial = 0;
  std::string name;
  do {
    name = fmt::format("{}{}-{}{}", kTemporaryPrefix, getpid(), serial++, kTemporarySuffix);
    if (take(name.c_str())) return temporary_.swap(name);
  } while (errno == EEXIST);
  fail_file("write", path_);
}

bool PendingFile::link_as(const char* name) const {
  const std::string own = kOwnDescriptors + std::to_string(file_.get());
  return linkat(AT_FDCWD, own.c_str(), folder_.get(), name, AT_SYMLINK_FOLLOW) == 0;
}

void PendingFile::write(std::string_view bytes) {
  if (const int error = write_bytes(file_, bytes)) fail_file("write", path_, error);
}

void PendingFile::finish_writing() {
  if (!folder_) {
    file_ = FileDescriptor();
  } else if (is_synced_ && fsync(file_.get()) != 0 && errno != EINVAL) {
    fail_file("write", path_);  // some file systems report a full disk only now
  }
}

void PendingFile::publish(bool keeps_old) {
  if (!folder_) return;
  if (temporary_.empty()) {
    if (link_as(name_.c_str())) {
      undo_ = Undo::remove;
      return;
    }
    if (errno != EEXIST) fail_file("write", path_);
    choose_temporary_name([&](const char* name) { return link_as(name); });
  }
  const int folder = folder_.get();
  if (keeps_old &&
      renameat2(folder, temporary_.c_str(), folder, name_.c_str(), RENAME_EXCHANGE) == 0) {
    undo_ = Undo::swap_back;
    return;
  }
  const bool is_new = faccessat(folder, name_.c_str(), F_OK, 0) != 0;
  if (renameat(folder, temporary_.c_str(), folder, name_.c_str()) != 0) fail_file("write", path_);
  temporary_.clear();
  if (is_new) undo_ = Undo::remove;
}

void PendingFile::withdraw() {
  const int folder = folder_.get();
  if (undo_ == Undo::remove) unlinkat(folder, name_.c_str(), 0);
  if (undo_ == Undo::swap_back) {
    renameat(folder, temporary_.c_str(), folder, name_.c_str());
    temporary_.clear();  // even if that failed, the old file is not to be deleted
  }
}

void PendingFile::commit() {
  finish_writing();
  const BlockedSignals blocked;
  publish(/*keeps_old=*/false);
}

void write_file(const std::string& path, std::string_view bytes) {
  PendingFile file(path);
  file.write(bytes);
  file.commit();
}

void write_files(const std::vector<std::string>& paths,
                 const std::function<void(size_t, PendingFile&)>& fill) {
  // What cannot be taken back comes last. Each pipe is closed before the next is opened, since one
  // reader may take them in turn.
  std::vector<size_t> order;
  std::vector<size_t> direct;
  for (size_t i = 0; i < paths.size(); ++i)
    (is_written_directly(paths[i]) ? direct : order).push_back(i);
  order.insert(order.end(), direct.begin(), direct.end());
  std::list<PendingFile> files;
  for (const size_t i : order) {
    fill(i, files.emplace_back(paths[i]));
    files.back().finish_writing();
  }

  const BlockedSignals blocked;
  try {
    for (PendingFile& file : files) file.publish(/*keeps_old=*/&file != &files.back());
  } catch (...) {
    for (PendingFile& file : files) file.withdraw();
    throw;
  }
  files.clear();  // and with them the old files, before a signal can end the process
}

}  // namespace tiledag::detail
