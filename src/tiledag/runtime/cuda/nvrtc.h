#pragma once

// NVIDIA's run-time compiler, loaded when it is first needed. It needs no GPU and no driver.

#include <string>
#include <vector>

#include <tiledag/runtime/cuda/code_choice.h>
#include <tiledag/runtime/cuda/nvrtc_api.h>

namespace tiledag::detail {

/// What NVRTC made of a source.
struct CudaImage {
  std::string ptx;
  std::string cubin;  ///< empty if only PTX was asked for
  std::string log;
};

/// As the disk cache holds it.
std::string pack_image(const CudaImage& image);
/// Throws Error for bytes that pack_image did not make.
CudaImage unpack_image(const std::string& bytes);

/// What ptxas gave a kernel, for each thread.
struct KernelResources {
  int registers = 0;
  int stack_bytes = 0;
  int spilled_bytes = 0;
};
KernelResources resources_of(const CudaImage& image);

class Nvrtc {
 public:
  /// The newest NVRTC whose code a driver of that major release can load; failing that, any.
  /// Throws Error, saying how to get one, where there is none.
  static const Nvrtc& get(int driver_major = kNewestCudaMajor);
  /// Null where there is none.
  static const Nvrtc* find(int driver_major = kNewestCudaMajor);

  const std::string& path() const { return path_; }
  const NvrtcAbilities& abilities() const { return abilities_; }

  /// Compiles, or takes the result from the disk cache.
  CudaImage compile(const std::string& source, CodeChoice choice) const;

 private:
  explicit Nvrtc(void* library);
  static const Nvrtc* of_release(int major);
  static const Nvrtc* named_by_environment();
  CudaImage run(const std::string& source, const std::vector<std::string>& options) const;

  rtc::Api api_;
  std::string path_;
  NvrtcAbilities abilities_;
  std::string identity_;
};

}  // namespace tiledag::detail
