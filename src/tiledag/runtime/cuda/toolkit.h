#pragma once

// NVIDIA's toolkit: where its libraries and programs are looked for, and its disassembler.

#include <string>
#include <string_view>
#include <vector>

namespace tiledag::detail {

/// The existing files of a name in the lib, lib64 or bin folders of: what the build fetched, wheels
/// beside this library, CUDA_HOME, CUDA_PATH, the active Python environment, and /usr/local/cuda.
std::vector<std::string> find_toolkit_files(std::string_view name);

/// The path of NVIDIA's disassembler. Throws Error, saying how to get it, where there is none.
std::string nvdisasm_path();

/// The SASS of a cubin.
std::string disassemble(const std::string& cubin);

}  // namespace tiledag::detail
