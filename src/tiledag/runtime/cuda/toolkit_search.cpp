#include <tiledag/runtime/cuda/toolkit_search.h>

#include <dirent.h>
#include <unistd.h>

#include <fmt/core.h>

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

}  // namespace tiledag::detail
