#pragma once

// A region's graph and a schedule in, CUDA C++ out. For x + y under the schedule `flat`, in
// outline:
//
//   __device__ f32 formula(f32 x, f32 y) { return x + y; }
//   __global__ void kernel(...) { each thread loads a few vectors, applies formula, and stores them
//   }

#include <string>

#include <tiledag/dag/ir/flat_graph.h>
#include <tiledag/tiling/gpu/gpu_schedule.h>

namespace tiledag::detail {

struct CudaSource {
  std::string text;   ///< C++17 that includes no header, and needs no option but the architecture
  std::string entry;  ///< the name of its extern "C" kernel
};

/// `graph` is a Region's, not lowered. `architecture` is the one that NVRTC will compile for.
CudaSource emit_cuda(const FlatGraph& graph, const GpuSchedule& schedule, int architecture,
                     bool is_gated = false);

}  // namespace tiledag::detail
