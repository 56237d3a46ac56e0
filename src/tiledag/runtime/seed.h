#pragma once

#include <cstdint>

namespace tiledag::detail {

/// A seed that no other call, thread or process is likely to have. It takes no lock.
uint64_t fresh_seed();

}  // namespace tiledag::detail
