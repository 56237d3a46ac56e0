#pragma once

// Lets a host, such as Python on Ctrl-C, end a call that has much to compile.

#include <functional>

namespace tiledag::detail {

/// `check` is called on the main thread between kernels, with no lock held, and may throw. The
/// kernels that are done stay in the caches.
void set_interruption_check(void (*check)());

/// Runs the work for one kernel. If that gives up for a SIGINT, and the check then lets the call go
/// on, it starts again.
void run_interruptibly(const std::function<void()>& work);

/// For a compiler that holds locks, and so must not run the host's handlers: whether to give up,
/// which it does by throwing Interrupted.
bool is_interrupted();
struct Interrupted {};

}  // namespace tiledag::detail
