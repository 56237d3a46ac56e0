#include "system_calls.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include <gtest/gtest.h>

namespace tiledag::test {
namespace {

thread_local SystemCalls* watcher = nullptr;

template <class... Arguments>
long ask_and_call(std::string_view name, long number, Arguments... arguments) {
  const int error = watcher != nullptr ? watcher->decide(name) : 0;
  if (error == 0) return syscall(number, arguments...);
  errno = error;
  return -1;
}

bool basic_files_refuse(int error) {
  if (watcher == nullptr || watcher->files != FileSystem::basic) return false;
  errno = error;
  return true;
}

long mount_on(const std::string& folder, const char* type, unsigned long flags,
              const std::string& options = {}) {
  return syscall(SYS_mount, "none", folder.c_str(), type, flags, options.c_str());
}

}  // namespace

ssize_t stand_in_for_write(int file, const void* bytes, size_t count) asm("write");
ssize_t stand_in_for_write(int file, const void* bytes, size_t count) {
  if (watcher == nullptr) return syscall(SYS_write, file, bytes, count);
  const bool is_rest = watcher->is_halfway;
  const bool stops = !is_rest && count >= 64;
  const long written = ask_and_call(is_rest ? kRestOfWrite : "write", SYS_write, file, bytes,
                                    stops ? count / 2 : count);
  watcher->is_halfway = stops && written > 0;
  return written;
}

long stand_in_for_openat(int folder, const char* path, int flags, mode_t mode) asm("openat");
long stand_in_for_openat(int folder, const char* path, int flags, mode_t mode) {
  const bool is_unnamed = (flags & O_TMPFILE) == O_TMPFILE;
  if (is_unnamed && basic_files_refuse(EOPNOTSUPP)) return -1;
  return ask_and_call(is_unnamed ? kOpenUnnamed : "openat", SYS_openat, folder, path, flags, mode);
}

long stand_in_for_fsync(int file) asm("fsync");
long stand_in_for_fsync(int file) { return ask_and_call("fsync", SYS_fsync, file); }

long stand_in_for_linkat(int in, const char* from, int into, const char* to,
                         int flags) asm("linkat");
long stand_in_for_linkat(int in, const char* from, int into, const char* to, int flags) {
  return ask_and_call("linkat", SYS_linkat, in, from, into, to, flags);
}

long stand_in_for_renameat(int in, const char* from, int into, const char* to) asm("renameat");
long stand_in_for_renameat(int in, const char* from, int into, const char* to) {
  return ask_and_call("renameat", SYS_renameat2, in, from, into, to, 0);
}

long stand_in_for_renameat2(int in, const char* from, int into, const char* to,
                            unsigned flags) asm("renameat2");
long stand_in_for_renameat2(int in, const char* from, int into, const char* to, unsigned flags) {
  if (basic_files_refuse(EINVAL)) return -1;
  return ask_and_call("renameat2", SYS_renameat2, in, from, into, to, flags);
}

long stand_in_for_mprotect(void* start, size_t bytes, int access) asm("mprotect");
long stand_in_for_mprotect(void* start, size_t bytes, int access) {
  return ask_and_call("mprotect", SYS_mprotect, start, bytes, access);
}

SystemCalls::SystemCalls(std::function<int(std::string_view)> decide, FileSystem files)
    : decide(std::move(decide)), files(files) {
  watcher = this;
}

SystemCalls::~SystemCalls() { watcher = nullptr; }

bool has_unnamed_files(const std::string& folder) {
  const int file = open(folder.c_str(), O_WRONLY | O_TMPFILE, 0600);
  return file >= 0 && close(file) == 0;
}

bool mount_small_disk(const std::string& folder, int kibibytes) {
  if (unshare(CLONE_NEWNS) != 0) {
    const uid_t user = geteuid();
    const gid_t group = getegid();
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return false;
    std::ofstream("/proc/self/setgroups") << "deny";
    std::ofstream("/proc/self/uid_map") << user << ' ' << user << " 1";
    std::ofstream("/proc/self/gid_map") << group << ' ' << group << " 1";
  }
  return mount_on("/", nullptr, MS_REC | MS_PRIVATE) == 0 &&
         mount_on(folder, "tmpfs", 0, "mode=700,size=" + std::to_string(kibibytes) + "k") == 0;
}

void make_disk_read_only(const std::string& folder) {
  ASSERT_EQ(mount_on(folder, nullptr, MS_REMOUNT | MS_RDONLY), 0);
}

}  // namespace tiledag::test
