#pragma once

// Where the running program's library and headers are, in a build folder or after installation.

#include <string>
#include <vector>

namespace tiledag::detail {

/// The path of the libtiledag.so that is loaded.
std::string library_file();

/// The include path of a user's file: tiledag's headers and Ascend's.
std::vector<std::string> include_folders();

}  // namespace tiledag::detail
