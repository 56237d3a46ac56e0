#pragma once

#include <string>

namespace tiledag::detail {

/// The file of the shared library that holds an address, without links. Empty if there is none.
std::string library_path_of(const void* address);

/// Bytes that differ between any two builds of tiledag: the linker's build id, or without one the
/// library's path, size and time. Empty where neither can be had.
const std::string& build_identity();

}  // namespace tiledag::detail
