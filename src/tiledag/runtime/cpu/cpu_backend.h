#pragma once

#include <string_view>

#include <tiledag/runtime/backend.h>

namespace tiledag::detail {

/// The back end that runs on this machine: for its processor, or the one that TILEDAG_CPU names.
const Backend& cpu_backend();

/// A back end for a processor that LLVM knows by name. It cannot launch.
const Backend& cpu_backend(std::string_view processor);

}  // namespace tiledag::detail
