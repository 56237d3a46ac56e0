#include "child.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include <gtest/gtest.h>

namespace tiledag::test {

Child::Child(const std::function<void()>& body) {
  std::fflush(stdout);
  id_ = fork();
  if (id_ != 0) return;
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << "the child threw: " << error.what();
  }
  std::fflush(stdout);
  _exit(static_cast<int>(testing::Test::HasFailure()  ? End::failed
                         : testing::Test::IsSkipped() ? End::skipped
                                                      : End::passed));
}

Child::End Child::wait() const {
  int status = 0;
  if (waitpid(id_, &status, 0) != id_) return End::failed;
  if (WIFEXITED(status)) {
    return WEXITSTATUS(status) <= static_cast<int>(End::skipped)
               ? static_cast<End>(WEXITSTATUS(status))
               : End::failed;
  }
  if (WTERMSIG(status) == SIGKILL) return End::killed;
  if (WTERMSIG(status) == SIGABRT) return End::aborted;
  ADD_FAILURE() << "the child got signal " << WTERMSIG(status);
  return End::failed;
}

void in_child(const std::function<void()>& body) {
  const Child::End end = Child(body).wait();
  if (end == Child::End::skipped) GTEST_SKIP() << "its child was";
  EXPECT_EQ(end, Child::End::passed);
}

}  // namespace tiledag::test
