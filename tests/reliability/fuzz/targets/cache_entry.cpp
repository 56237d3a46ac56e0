#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <tiledag/base/file_io.h>
#include <tiledag/runtime/cache/disk_cache.h>

#include "support.h"
#include "targets.h"

namespace tiledag::fuzz {
namespace {

namespace fs = std::filesystem;

struct CacheFolder {
  CacheFolder() { require(mkdtemp(path.data()) != nullptr, "a folder is made"); }
  ~CacheFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  std::string path = fs::temp_directory_path() / "tiledag-fuzz-XXXXXX";
};

std::string take_field(std::string_view& bytes) {
  std::string field(bytes.substr(0, bytes.find('\n')));
  bytes.remove_prefix(std::min(field.size() + 1, bytes.size()));
  return field;
}

/// Two bytes give a place, and a count of bytes there that the rest replaces.
std::string damaged(std::string entry, std::string_view damage) {
  if (damage.size() < 2) return entry;
  const size_t place = std::min<size_t>(static_cast<uint8_t>(damage[0]), entry.size());
  return entry.replace(place, static_cast<uint8_t>(damage[1]), damage.substr(2));
}

}  // namespace

bool try_cache_entry(std::string_view bytes) {
  static const CacheFolder folder;
  const std::string key = take_field(bytes);
  const std::string contents = take_field(bytes);
  const detail::DiskCache cache(folder.path);
  cache.clear();
  cache.store(key, contents);

  int entries = 0;
  bool is_whole = true;
  for (const fs::path& file : fs::directory_iterator(folder.path)) {
    if (file.extension() != ".kernel") continue;
    const std::string entry = detail::read_file(file, 1 << 24);
    const std::string changed = damaged(entry, bytes);
    std::ofstream(file, std::ios::binary) << changed;
    is_whole = changed == entry;
    ++entries;
  }
  require(entries == 1, "an entry is stored");
  require(cache.load(key) == (is_whole ? std::optional(contents) : std::nullopt),
          "a whole entry is loaded, and a damaged one is not");
  return is_whole;
}

}  // namespace tiledag::fuzz
