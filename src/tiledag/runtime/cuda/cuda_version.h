#pragma once

#include <compare>
#include <string>

namespace tiledag::detail {

/// A release of CUDA: that of NVRTC, or the latest that a driver supports.
struct CudaVersion {
  int major = 0;
  int minor = 0;

  friend auto operator<=>(CudaVersion, CudaVersion) = default;
  std::string text() const { return std::to_string(major) + "." + std::to_string(minor); }
};

inline constexpr CudaVersion kOldestCuda = {12, 0};
inline constexpr int kNewestCudaMajor = 13;
inline constexpr int kOldestArchitecture = 75;

}  // namespace tiledag::detail
