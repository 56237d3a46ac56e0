#pragma once

#include <sys/mman.h>
#include <sys/types.h>

#include <functional>
#include <new>

namespace tiledag::test {

/// A forked process, in which a test's expectations work.
class Child {
 public:
  enum class End : unsigned char { passed, failed, skipped, killed, aborted };

  explicit Child(const std::function<void()>& body);
  End wait() const;

 private:
  pid_t id_;
};

/// Runs part of a test in a child, and gives the test its outcome.
void in_child(const std::function<void()>& body);

/// A T that this process and its later children all see.
template <class T>
T& shared_with_children() {
  return *new (mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
      T();
}

}  // namespace tiledag::test
