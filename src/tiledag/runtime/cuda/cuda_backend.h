#pragma once

#include <tiledag/runtime/backend.h>

namespace tiledag::detail {

/// The back end of a GPU. Throws Error, saying what to do, where there is no driver or no such GPU.
const Backend& cuda_backend(Device device);

/// A back end for a compute capability, such as 90. It needs no driver, and cannot launch.
const Backend& offline_cuda_backend(int architecture);

}  // namespace tiledag::detail
