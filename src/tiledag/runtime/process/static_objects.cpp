// The linker's --wrap sends here what the compiler emits for each static object of the library,
// LLVM's among them. The functions are those of the Itanium C++ ABI.

#include <cstdint>

#include <tiledag/runtime/process/fork.h>

extern "C" {

/// None is ever destroyed, since other threads may still be compiling while the process exits.
int __wrap___cxa_atexit(void (* /*destroy*/)(void*), void* /*object*/, void* /*library*/) {
  return 0;
}

// A function's static is made under a lock, which a forked child must not find taken.
int __real___cxa_guard_acquire(int64_t* guard);
void __real___cxa_guard_release(int64_t* guard);
void __real___cxa_guard_abort(int64_t* guard);

int __wrap___cxa_guard_acquire(int64_t* guard) {
  tiledag::detail::delay_forks();
  const int must_make = __real___cxa_guard_acquire(guard);
  if (must_make == 0) tiledag::detail::allow_forks();
  return must_make;
}

void __wrap___cxa_guard_release(int64_t* guard) {
  __real___cxa_guard_release(guard);
  tiledag::detail::allow_forks();
}

void __wrap___cxa_guard_abort(int64_t* guard) {
  __real___cxa_guard_abort(guard);
  tiledag::detail::allow_forks();
}

}  // extern "C"
