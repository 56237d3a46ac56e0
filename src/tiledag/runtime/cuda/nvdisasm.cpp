#include <tiledag/runtime/cuda/nvdisasm.h>

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string_view>
#include <vector>

#include <tiledag/base/fail.h>
#include <tiledag/base/file_io.h>
#include <tiledag/dag/ir/origins.h>
#include <tiledag/runtime/cuda/toolkit_search.h>
#include <tiledag/runtime/process/process.h>

namespace tiledag::detail {
namespace {

// nvdisasm reads only files. These are in memory, so nothing is left behind.
FileDescriptor memory_file(std::string_view contents = {}) {
  FileDescriptor file(memfd_create("tiledag", MFD_CLOEXEC));
  const int error = file ? write_bytes(file, contents) : errno;
  if (error != 0) fail("cannot make a file for nvdisasm: {}", std::strerror(error));
  return file;
}

std::string contents_of(const FileDescriptor& file) {
  std::string text(std::max<off_t>(lseek(file.get(), 0, SEEK_END), 0), '\0');
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0));
  return text;
}

}  // namespace

std::string nvdisasm_path() {
  std::vector<std::string> candidates = find_toolkit_files("nvdisasm");
  const std::string folders = environment_value("PATH");
  for (size_t begin = 0; begin < folders.size();) {
    const size_t end = std::min(folders.find(':', begin), folders.size());
    if (folders[begin] == '/')
      candidates.push_back(folders.substr(begin, end - begin) + "/nvdisasm");
    begin = end + 1;
  }
  for (const std::string& path : candidates) {
    if (access(path.c_str(), X_OK) == 0) return path;
  }
  fail(
      "nvdisasm, which prints SASS, was not found: run pip install nvidia-cuda-nvdisasm, or put a "
      "CUDA toolkit's bin folder on PATH");
}

std::string disassemble(const std::string& cubin) {
  std::string program = nvdisasm_path();
  const FileDescriptor input = memory_file(cubin);
  const FileDescriptor output = memory_file();
  const FileDescriptor errors = memory_file();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.get(), STDERR_FILENO);
  char code_only[] = "--print-code";
  char file[] = "/proc/self/fd/0";
  char with_lines[] = "--print-line-info-inline";
  char* const arguments[] = {program.data(), code_only, file,
                             OriginRecorder::current() != nullptr ? with_lines : nullptr, nullptr};
  pid_t child = 0;
  const int error = posix_spawn(&child, program.c_str(), &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot run {}: {}", program, std::strerror(error));

  // Where the program ignores SIGCHLD there is no status, but the call still waits.
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  std::string sass = contents_of(output);
  if (status != 0 || sass.empty()) {
    fail("{} could not read the kernel: it must be as new as NVRTC\n{}", program,
         contents_of(errors));
  }
  return sass;
}

}  // namespace tiledag::detail
