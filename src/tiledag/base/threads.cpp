#include <tiledag/base/threads.h>

#include <cstdint>
#include <cstring>

#include <tiledag/base/fail.h>

namespace tiledag::detail {
namespace {

/// 0 on a stack that is not the thread's own, such as a fiber's.
size_t free_stack_bytes() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return 0;
  void* lowest = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  const size_t below =
      reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - reinterpret_cast<uintptr_t>(lowest);
  return below < size ? below : 0;
}

int start_thread(pthread_t& thread, size_t stack_bytes, std::function<void()>& work) {
  const auto run = [](void* given) -> void* {
    (*static_cast<std::function<void()>*>(given))();
    return nullptr;
  };
  const BlockedSignals blocked;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  const int error = pthread_create(&thread, &attributes, run, &work);
  pthread_attr_destroy(&attributes);
  return error;
}

}  // namespace

// Not always on a new thread: a caller that a library's constructor runs holds the loader's lock.
void run_with_large_stack(std::function<void()> work) {
  constexpr size_t kUsualStack = 8 << 20;
  if (free_stack_bytes() >= kUsualStack * 3 / 4) return work();
  pthread_t thread;
  if (const int error = start_thread(thread, kUsualStack, work)) {
    fail("this thread's stack is too small to compile on, and no other thread can be started: {}",
         std::strerror(error));
  }
  pthread_join(thread, nullptr);
}

}  // namespace tiledag::detail
