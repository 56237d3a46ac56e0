#pragma once

#include <tiledag/runtime/backend.h>
#include <tiledag/tiling/gpu/gpu_target.h>

namespace tiledag::detail {

/// The back end of a GPU. Throws Error, saying what to do, where there is no driver or no such GPU.
const Backend& cuda_backend(Device device);

/// What that plans for, and a back end that runs on the GPU but plans for another description.
GpuTarget gpu_target(Device device);
std::unique_ptr<Backend> make_cuda_backend(Device device, const GpuTarget& target);

/// A back end for a compute capability, such as 90. It needs no driver, and cannot launch.
const Backend& offline_cuda_backend(int architecture);

}  // namespace tiledag::detail
