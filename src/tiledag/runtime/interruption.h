#pragma once

// Lets a host, such as Python on Ctrl-C, end a call that has many kernels to compile.

namespace tiledag::detail {

/// `check` is called before each kernel is compiled and between NVRTC's passes, and may throw. The
/// kernels that are done stay in the caches.
void set_interruption_check(void (*check)());
void check_for_interruption();

}  // namespace tiledag::detail
