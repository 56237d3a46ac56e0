#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace tiledag::detail {

/// Or fewer, if they are large.
inline constexpr size_t kMostKernelsInMemory = 2048;

/// The process's compiled code, by a key that names all that it was compiled for. `make` runs once
/// for a key, however many threads ask, and not under the cache's lock. The least recently used
/// entries are dropped; their code lives on while someone holds it.
std::shared_ptr<const void> cached_code(const std::string& key,
                                        const std::function<std::shared_ptr<const void>()>& make);

/// Goes up whenever half a cache of code has been dropped. Its holders should then let go of what
/// they no longer use.
uint64_t eviction_rounds();

/// A back end calls this whenever it really runs its compiler.
void count_compile();
int64_t compile_count();

/// Where the code that this thread has asked for came from, if not from memory.
struct CodeCounts {
  int64_t compiled = 0;
  int64_t from_disk = 0;
};
CodeCounts& thread_code_counts();

}  // namespace tiledag::detail
