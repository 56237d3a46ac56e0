#pragma once

#include <pthread.h>

namespace tiledag::detail {

/// The calling thread's own T, made on first use and destroyed when the thread ends. Unlike a
/// thread_local object, it can still be used from the destructors that run as the process exits.
template <class T>
T& per_thread() {
  static thread_local T* object = nullptr;
  if (object == nullptr) [[unlikely]] {
    static const pthread_key_t key = [] {
      pthread_key_t created = {};
      pthread_key_create(&created, [](void* ending) {
        object = nullptr;
        delete static_cast<T*>(ending);
      });
      return created;
    }();
    object = new T;
    pthread_setspecific(key, object);
  }
  return *object;
}

}  // namespace tiledag::detail
