#include <tiledag/base/out_of_memory.h>

namespace tiledag::detail {
namespace {

/// Its copies share its message.
const OutOfMemory& ready_made_error() {
  static const OutOfMemory error("out of memory: the host has no room left");
  return error;
}

[[gnu::constructor]] void make_error_while_there_is_memory() { ready_made_error(); }

}  // namespace

void fail_out_of_memory() { throw OutOfMemory(ready_made_error()); }

}  // namespace tiledag::detail
