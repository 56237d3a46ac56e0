#pragma once

// What this machine has of CUDA, for people to read. Nothing here throws for what is missing.

#include <cstdint>
#include <string>
#include <vector>

namespace tiledag::detail {

struct CudaPartReport {
  bool found = false;
  /// The version and the path, or else what is wrong and what to do about it.
  std::string text;
};

struct GpuReport {
  std::string name;
  int architecture = 0;  ///< such as 90
  int multiprocessors = 0;
  int64_t memory_bytes = 0;
  /// Why kernels cannot run on it, and what to do. Empty if they can.
  std::string problem;
};

struct CudaReport {
  CudaPartReport driver;
  CudaPartReport nvrtc;
  CudaPartReport nvdisasm;
  std::vector<GpuReport> gpus;  ///< by index
};

CudaReport cuda_report();

}  // namespace tiledag::detail
