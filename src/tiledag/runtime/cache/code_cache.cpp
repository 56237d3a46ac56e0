#include <tiledag/runtime/cache/code_cache.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <string_view>
#include <unordered_map>

#include <tiledag/dag/ir/origins.h>
#include <tiledag/runtime/process/fork.h>

namespace tiledag::detail {
namespace {

std::atomic<int64_t> compiles_so_far;
std::atomic<size_t> evicted_weight;

class CodeCache {
 public:
  struct Entry {
    explicit Entry(std::string key) : key(std::move(key)) {}

    /// A key spells out its kernel, so long keys stand for much code.
    size_t weight() const { return std::max(key.size(), kCapacity / kMostKernelsInMemory); }

    const std::string key;
    ForkSafeMutex compiling;
    std::shared_ptr<const void> code;
  };

  static constexpr size_t kCapacity = 32 << 20;

  std::shared_ptr<Entry> entry_for(const std::string& key) {
    Entries evicted;  // their code is freed after the lock is
    const std::lock_guard lock(mutex_);
    if (const auto found = by_key_.find(key); found != by_key_.end()) {
      recent_.splice(recent_.begin(), recent_, found->second);
      return recent_.front();
    }
    // Both allocations come first, so that one which fails changes nothing.
    Entries added = {std::make_shared<Entry>(key)};
    by_key_.emplace(added.front()->key, added.begin());
    weight_ += added.front()->weight();
    while (weight_ > kCapacity && !recent_.empty()) {
      evicted.splice(evicted.end(), recent_, std::prev(recent_.end()));
      by_key_.erase(evicted.back()->key);
      weight_ -= evicted.back()->weight();
      evicted_weight += evicted.back()->weight();
    }
    recent_.splice(recent_.begin(), added);
    return recent_.front();
  }

 private:
  using Entries = std::list<std::shared_ptr<Entry>>;

  ForkSafeMutex mutex_;
  Entries recent_;
  std::unordered_map<std::string_view, Entries::iterator> by_key_;
  size_t weight_ = 0;
};

}  // namespace

std::shared_ptr<const void> cached_code(const std::string& key,
                                        const std::function<std::shared_ptr<const void>()>& make) {
  static CodeCache cache;
  const auto entry = cache.entry_for(OriginRecorder::current() != nullptr ? "lines " + key : key);
  const std::lock_guard lock(entry->compiling);
  if (!entry->code) entry->code = make();
  return entry->code;
}

uint64_t eviction_rounds() { return evicted_weight / (CodeCache::kCapacity / 2); }

void count_compile() {
  ++compiles_so_far;
  ++thread_code_counts().compiled;
}

int64_t compile_count() { return compiles_so_far; }

CodeCounts& thread_code_counts() {
  thread_local CodeCounts counts;
  return counts;
}

}  // namespace tiledag::detail
