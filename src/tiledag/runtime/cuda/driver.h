#pragma once

// NVIDIA's driver, loaded when it is first needed. It is never unloaded, and nothing of it is
// destroyed at exit, so tensors and kernels may be static.

#include <string>

#include <tiledag/runtime/cuda/code_choice.h>
#include <tiledag/runtime/cuda/driver_api.h>
#include <tiledag/runtime/process/fork.h>

namespace tiledag::detail {

class CudaDriver : public cu::Api {
 public:
  /// Throws Error, saying what to do, unless there is a driver that is new enough and has a GPU.
  static const CudaDriver& get();

  const std::string& path() const { return path_; }
  CudaVersion version() const { return version_; }
  int gpu_count() const { return gpu_count_; }

  /// Whether it was started before a fork that made this process. It must not be called then.
  bool is_inherited() const { return fork_depth() != fork_depth_; }
  void refuse_if_inherited() const;

  /// Throws Error for a failure. `action` completes "cannot ...".
  void check(cu::Result result, const char* action) const {
    if (result != cu::kSuccess) fail_with(result, action);
  }
  /// The error's name and meaning, and what to do about it.
  std::string explain(cu::Result result) const;

 private:
  CudaDriver();
  [[noreturn]] void fail_with(cu::Result result, const char* action) const;

  std::string path_;
  CudaVersion version_;
  int gpu_count_ = 0;
  uint32_t fork_depth_ = fork_depth();
};

/// For a call that cleans up, and so has nobody to report a failure to: it gets a second try. If
/// that fails too, the context is lost, and all that was to be given back is gone with it.
template <class Call>
cu::Result insist(Call call) {
  const cu::Result result = call();
  return result == cu::kSuccess || result == cu::kShutDown ? result : call();
}

inline cu::Stream as_stream(void* stream) { return static_cast<cu::Stream>(stream); }
inline cu::Address as_address(const void* pointer) {
  return reinterpret_cast<cu::Address>(pointer);
}

}  // namespace tiledag::detail
