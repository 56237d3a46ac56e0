#pragma once

#include <string>

namespace tiledag::detail {

/// The path of NVIDIA's disassembler. Throws Error, saying how to get it, where there is none.
std::string nvdisasm_path();

/// The SASS of a cubin.
std::string disassemble(const std::string& cubin);

}  // namespace tiledag::detail
