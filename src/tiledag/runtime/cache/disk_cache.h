#pragma once

// Compiled code on disk, so that a kernel is compiled once for each machine.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>

namespace tiledag::detail {

/// The bytes stored on disk under `key`, else those of `compile`, which are then stored. The key
/// names the graph, schedule, target, options and compiler; the build of tiledag is added here.
/// No trouble with the disk is ever an error. `use` is given the bytes, and stored ones that it
/// refuses with an Error are compiled again.
std::string cached_bytes(const std::string& key, const std::function<std::string()>& compile,
                         const std::function<void(const std::string&)>& use = {});

struct CacheUsage {
  int64_t entries = 0;
  int64_t bytes = 0;
};

/// A folder of entries, which any number of threads and processes may share. It is used only if
/// this user alone can write to it. Files that are not entries are left alone.
class DiskCache {
 public:
  static constexpr int64_t kDefaultLimit = int64_t{256} << 20;

  /// An empty path gives a cache that keeps nothing.
  explicit DiskCache(std::string path, int64_t limit = kDefaultLimit)
      : path_(std::move(path)), limit_(limit) {}
  /// In TILEDAG_CACHE_DIR, else where the XDG rules put it. TILEDAG_CACHE plays no part.
  static DiskCache from_environment();
  /// False under TILEDAG_CACHE=0.
  static bool is_enabled();

  const std::string& path() const { return path_; }
  /// The most bytes that the entries take.
  int64_t limit() const { return limit_; }
  /// Why entries cannot be stored, and what to do. Empty if they can. Creates nothing.
  std::string problem() const;
  CacheUsage usage() const;

  std::optional<std::string> load(const std::string& key) const;
  /// Does nothing where the entry cannot be written whole.
  void store(const std::string& key, const std::string& bytes) const;
  /// Deletes the entries, and gives what they took. Throws Error if one cannot be deleted.
  CacheUsage clear() const;

 private:
  std::string path_;
  int64_t limit_;
};

}  // namespace tiledag::detail
