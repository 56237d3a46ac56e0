#include <tiledag/runtime/cuda/toolkit.h>

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string_view>
#include <vector>

#include <tiledag/base/fail.h>
#include <tiledag/base/file_io.h>
#include <tiledag/dag/ir/origins.h>
#include <tiledag/runtime/process/process.h>

namespace tiledag::detail {
namespace {

// The wheels of CUDA 13 share a folder; each of CUDA 12 has its own.
void add_wheel_prefixes(const std::string& packages, std::vector<std::string>& prefixes) {
  prefixes.push_back(packages + "/nvidia/cu13");
  prefixes.push_back(packages + "/nvidia/cuda_nvrtc");
}

void add_python_prefixes(const std::string& environment, std::vector<std::string>& prefixes) {
  prefixes.push_back(environment);
  DIR* listing = opendir((environment + "/lib").c_str());
  if (listing == nullptr) return;
  while (const dirent* item = readdir(listing)) {
    const std::string_view name = item->d_name;
    if (name.starts_with("python3")) {
      add_wheel_prefixes(fmt::format("{}/lib/{}/site-packages", environment, name), prefixes);
    }
  }
  closedir(listing);
}

std::vector<std::string> toolkit_prefixes() {
  std::vector<std::string> prefixes;
  const std::string own = library_path_of(reinterpret_cast<const void*>(&toolkit_prefixes));
  if (!own.empty()) prefixes.push_back(own.substr(0, own.rfind('/')) + "/tiledag-deps");
  for (const std::string_view packages : {"/site-packages/", "/dist-packages/"}) {
    if (const size_t at = own.rfind(packages); at != std::string::npos) {
      add_wheel_prefixes(own.substr(0, at + packages.size() - 1), prefixes);
    }
  }
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (std::string path = environment_value(variable); !path.empty()) prefixes.push_back(path);
  }
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    const std::string path = environment_value(variable);
    if (!path.empty()) add_python_prefixes(path, prefixes);
  }
  prefixes.emplace_back("/usr/local/cuda");
  return prefixes;
}

}  // namespace

std::vector<std::string> find_toolkit_files(std::string_view name) {
  std::vector<std::string> files;
  for (const std::string& prefix : toolkit_prefixes()) {
    for (const char* folder : {"lib", "lib64", "bin"}) {
      std::string path = fmt::format("{}/{}/{}", prefix, folder, name);
      if (access(path.c_str(), R_OK) == 0) files.push_back(std::move(path));
    }
  }
  return files;
}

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
