#include <tiledag/runtime/cache/disk_cache.h>

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <memory>
#include <string_view>
#include <vector>

#include <tiledag/base/fail.h>
#include <tiledag/base/file_io.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/runtime/process/process.h>

namespace tiledag::detail {
namespace {

// An entry is the file tiledag-HASH.kernel: a checksum of the rest, the key's length, the key, and
// the bytes. Nothing is synced: what a power cut leaves half written fails its checksum.
constexpr std::string_view kEntryPrefix = "tiledag-";
constexpr std::string_view kEntrySuffix = ".kernel";
constexpr size_t kNameDigits = 16;

// The tally grows by a byte for each block that is stored. So any process learns from one fstat,
// and with no lock, when a share of the limit has been added and the folder needs a trim.
constexpr const char* kTallyName = "tiledag-tally";
constexpr int64_t kDiskBlock = 4096;
constexpr int64_t kTrimsPerLimit = 8;

uint64_t digest(std::string_view bytes) { return std::hash<std::string_view>()(bytes); }

std::string word_bytes(uint64_t word) {
  return {reinterpret_cast<const char*>(&word), sizeof word};
}

std::string entry_name(const std::string& key) {
  return fmt::format("{}{:0{}x}{}", kEntryPrefix, digest(key), kNameDigits, kEntrySuffix);
}

bool is_entry_name(std::string_view name) {
  if (!name.starts_with(kEntryPrefix)) return false;
  name.remove_prefix(kEntryPrefix.size());
  if (name.find_first_not_of("0123456789abcdef") != kNameDigits) return false;
  return name.substr(kNameDigits) == kEntrySuffix;
}

bool only_user_writes(const struct stat& file) {
  return file.st_uid == geteuid() && (file.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

// Entries are code that will be run. All access goes through the descriptor that was checked, so
// the folder cannot be swapped for another afterwards.
FileDescriptor open_trusted_folder(const std::string& path) {
  FileDescriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  struct stat status;
  if (!folder || fstat(folder.get(), &status) != 0 || !only_user_writes(status)) {
    return FileDescriptor();
  }
  return folder;
}

// O_NONBLOCK keeps a pipe under an entry's name from hanging the caller.
FileDescriptor open_in_folder(const FileDescriptor& folder, const char* name, int flags) {
  return FileDescriptor(
      openat(folder.get(), name, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR));
}

void make_private_folders(const std::string& path) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    mkdir(path.substr(0, end).c_str(), S_IRWXU);
  }
}

struct ListedEntry {
  std::string name;
  int64_t bytes;
  std::pair<time_t, long> last_use;
};

// With the leftovers of writers that were killed.
std::vector<ListedEntry> list_entries(const FileDescriptor& folder) {
  std::vector<ListedEntry> entries;
  const int own = openat(folder.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (own < 0) return entries;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(fdopendir(own), closedir);
  if (!listing) {
    close(own);
    return entries;
  }
  while (const dirent* item = readdir(listing.get())) {
    struct stat file;
    if ((is_entry_name(item->d_name) || PendingFile::is_temporary_name(item->d_name)) &&
        fstatat(folder.get(), item->d_name, &file, AT_SYMLINK_NOFOLLOW) == 0 &&
        !S_ISDIR(file.st_mode)) {
      entries.push_back({item->d_name,
                         round_up(file.st_size, kDiskBlock),
                         {file.st_mtim.tv_sec, file.st_mtim.tv_nsec}});
    }
  }
  return entries;
}

CacheUsage usage_of(const std::vector<ListedEntry>& entries) {
  CacheUsage usage = {.entries = std::ssize(entries)};
  for (const ListedEntry& entry : entries) usage.bytes += entry.bytes;
  return usage;
}

// A temporary file may also be a live writer's, which then loses one store.
void trim_folder(const FileDescriptor& folder, int64_t bytes_to_keep) {
  std::vector<ListedEntry> entries = list_entries(folder);
  std::erase_if(entries, [&](const ListedEntry& entry) {
    return !is_entry_name(entry.name) && unlinkat(folder.get(), entry.name.c_str(), 0) == 0;
  });
  int64_t bytes = usage_of(entries).bytes;
  std::ranges::sort(entries, {}, &ListedEntry::last_use);
  for (const ListedEntry& entry : entries) {
    if (bytes <= bytes_to_keep) break;
    unlinkat(folder.get(), entry.name.c_str(), 0);
    bytes -= entry.bytes;
  }
}

// A trim leaves room for all that can be added before the next one.
void tally_and_trim(const FileDescriptor& folder, int64_t added_bytes, int64_t limit) {
  const int64_t room = limit / kTrimsPerLimit;
  const FileDescriptor tally = open_in_folder(folder, kTallyName, O_WRONLY | O_APPEND | O_CREAT);
  struct stat status;
  if (write_bytes(tally, std::string(ceil_div(added_bytes, kDiskBlock), '.')) == 0 &&
      fstat(tally.get(), &status) == 0 && status.st_size <= room / kDiskBlock) {
    return;
  }
  unlinkat(folder.get(), kTallyName, 0);
  trim_folder(folder, limit - room);
}

}  // namespace

DiskCache DiskCache::from_environment() {
  const std::string chosen = environment_value("TILEDAG_CACHE_DIR");
  if (!chosen.empty()) return DiskCache(chosen);
  const std::string caches = environment_value("XDG_CACHE_HOME");
  if (caches.starts_with('/')) return DiskCache(fmt::format("{}/tiledag", caches));
  const std::string home = environment_value("HOME");
  return DiskCache(home.starts_with('/') ? fmt::format("{}/.cache/tiledag", home) : "");
}

bool DiskCache::is_enabled() { return environment_value("TILEDAG_CACHE") != "0"; }

std::string DiskCache::problem() const {
  if (path_.empty()) return "there is no home folder: set TILEDAG_CACHE_DIR";
  // A folder that is missing will be made in the nearest one that is not.
  std::string nearest = path_;
  struct stat status;
  while (stat(nearest.c_str(), &status) != 0) {
    if (errno != ENOENT || nearest == "." || nearest == "/") {
      return fmt::format("{}: {}: set TILEDAG_CACHE_DIR to another", nearest, std::strerror(errno));
    }
    const size_t slash = nearest.rfind('/');
    nearest = slash == std::string::npos ? "." : nearest.substr(0, std::max<size_t>(slash, 1));
  }
  if (!S_ISDIR(status.st_mode)) {
    return fmt::format("{} is not a folder: set TILEDAG_CACHE_DIR to one", nearest);
  }
  if (nearest == path_ && !only_user_writes(status)) {
    return fmt::format("other users can write to {}, so it is not trusted: {}", path_,
                       status.st_uid == geteuid() ? "run chmod go-w on it"
                                                  : "set TILEDAG_CACHE_DIR to a folder of yours");
  }
  if (access(nearest.c_str(), W_OK | X_OK) != 0) {
    return fmt::format("{} is read-only: set TILEDAG_CACHE_DIR to another folder", nearest);
  }
  return {};
}

CacheUsage DiskCache::usage() const { return usage_of(list_entries(open_trusted_folder(path_))); }

std::optional<std::string> DiskCache::load(const std::string& key) const {
  const FileDescriptor folder = open_trusted_folder(path_);
  if (!folder) return std::nullopt;
  const FileDescriptor file = open_in_folder(folder, entry_name(key).c_str(), O_RDONLY);
  struct stat status;
  if (!file || fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) ||
      !only_user_writes(status) || status.st_size > limit_) {
    return std::nullopt;
  }
  std::string entry(status.st_size, '\0');
  if (read(file.get(), entry.data(), entry.size()) != status.st_size) return std::nullopt;

  const std::string heading = word_bytes(key.size()) + key;
  if (entry.size() < sizeof(uint64_t) + heading.size()) return std::nullopt;
  const std::string_view body = std::string_view(entry).substr(sizeof(uint64_t));
  if (!body.starts_with(heading) || !entry.starts_with(word_bytes(digest(body)))) {
    return std::nullopt;
  }
  futimens(file.get(), nullptr);  // the time of an entry is that of its last use
  return std::string(body.substr(heading.size()));
}

void DiskCache::store(const std::string& key, const std::string& bytes) const {
  if (path_.empty()) return;
  const std::string body = word_bytes(key.size()) + key + bytes;
  const std::string entry = word_bytes(digest(body)) + body;
  if (std::ssize(entry) > limit_ / kTrimsPerLimit) return;
  FileDescriptor folder = open_trusted_folder(path_);
  if (!folder) {
    make_private_folders(path_);
    folder = open_trusted_folder(path_);
    if (!folder) return;
  }

  try {
    PendingFile file(folder, entry_name(key));
    file.write(entry);
    file.commit();
  } catch (const Error&) {
    return;
  }
  tally_and_trim(folder, std::ssize(entry), limit_);
}

CacheUsage DiskCache::clear() const {
  const FileDescriptor folder(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder && errno == ENOENT) return {};
  if (!folder) fail("cannot open the cache {}: {}", path_, std::strerror(errno));
  const std::vector<ListedEntry> entries = list_entries(folder);
  for (const ListedEntry& entry : entries) {
    if (unlinkat(folder.get(), entry.name.c_str(), 0) != 0 && errno != ENOENT) {
      fail("cannot delete {}/{}: {}", path_, entry.name, std::strerror(errno));
    }
  }
  unlinkat(folder.get(), kTallyName, 0);
  return usage_of(entries);
}

std::string cached_bytes(const std::string& key, const std::function<std::string()>& compile,
                         const std::function<void(const std::string&)>& use) {
  const bool is_on = DiskCache::is_enabled() && !build_identity().empty();
  const DiskCache cache = is_on ? DiskCache::from_environment() : DiskCache("");
  const std::string full_key = word_bytes(build_identity().size()) + build_identity() + key;
  if (std::optional<std::string> bytes = cache.load(full_key)) {
    try {
      if (use) use(*bytes);
      ++thread_code_counts().from_disk;
      return std::move(*bytes);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the entry is replaced below
    }
  }
  std::string bytes = compile();
  cache.store(full_key, bytes);
  if (use) use(bytes);
  return bytes;
}

}  // namespace tiledag::detail
