#include <tiledag/runtime/code_cache.h>

#include <atomic>
#include <list>
#include <mutex>
#include <string_view>
#include <unordered_map>

#include <tiledag/dag/origins.h>

namespace tiledag::detail {
namespace {

class CodeCache {
 public:
  struct Entry {
    std::string key;
    std::mutex compiling;
    std::shared_ptr<const void> code;
  };

  std::shared_ptr<Entry> entry_for(const std::string& key) {
    std::shared_ptr<Entry> evicted;  // its code is freed after the lock is
    const std::lock_guard lock(mutex_);
    if (const auto found = by_key_.find(key); found != by_key_.end()) {
      recent_.splice(recent_.begin(), recent_, found->second);
      return recent_.front();
    }
    if (recent_.size() == kCapacity) {
      evicted = std::move(recent_.back());
      recent_.pop_back();
      by_key_.erase(evicted->key);
    }
    const auto entry = std::make_shared<Entry>();
    entry->key = key;
    recent_.push_front(entry);
    by_key_[entry->key] = recent_.begin();
    return entry;
  }

 private:
  using Entries = std::list<std::shared_ptr<Entry>>;
  static constexpr size_t kCapacity = 2048;

  std::mutex mutex_;
  Entries recent_;
  std::unordered_map<std::string_view, Entries::iterator> by_key_;
};

std::atomic<int64_t> compiles_so_far;

}  // namespace

std::shared_ptr<const void> cached_code(const std::string& key,
                                        const std::function<std::shared_ptr<const void>()>& make) {
  // Never destroyed: other threads may still be running its code when the process exits.
  static auto* const cache = new CodeCache;
  const auto entry = cache->entry_for(OriginRecorder::current() != nullptr ? "lines " + key : key);
  const std::lock_guard lock(entry->compiling);
  if (!entry->code) entry->code = make();
  return entry->code;
}

void count_compile() {
  ++compiles_so_far;
  ++thread_code_counts().compiled;
}

CodeCounts& thread_code_counts() {
  thread_local CodeCounts counts;
  return counts;
}
int64_t compile_count() { return compiles_so_far; }

}  // namespace tiledag::detail
