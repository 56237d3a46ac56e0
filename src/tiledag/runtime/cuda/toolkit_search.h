#pragma once

// Where NVIDIA's libraries and programs are looked for.

#include <string>
#include <string_view>
#include <vector>

namespace tiledag::detail {

/// The existing files of a name in the lib, lib64 or bin folders of: what the build fetched, wheels
/// beside this library, CUDA_HOME, CUDA_PATH, the active Python environment, and /usr/local/cuda.
std::vector<std::string> find_toolkit_files(std::string_view name);

}  // namespace tiledag::detail
