#pragma once

// Which code suits a GPU, its driver and an NVRTC.

#include <compare>
#include <string>
#include <string_view>
#include <vector>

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

/// What to compile for.
struct CodeChoice {
  int architecture = 0;
  bool cubin = true;  ///< as well as PTX
};

/// What an NVRTC can make.
struct NvrtcAbilities {
  CudaVersion version;
  std::vector<int> architectures;  ///< ascending

  bool supports(int architecture) const;
};

/// The best code that both NVRTC and the driver support. Throws Error where there is none.
CodeChoice choose_code(const NvrtcAbilities& nvrtc, CudaVersion driver, int gpu_architecture);

/// The name for pip of the NVRTC of a major release.
std::string_view nvrtc_wheel(int major);

}  // namespace tiledag::detail
