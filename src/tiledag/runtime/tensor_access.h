#pragma once

#include <memory>
#include <utility>

#include <tiledag/runtime/tensor.h>

namespace tiledag::detail {

struct TensorAccess {
  static void* address(const Tensor& tensor) { return tensor.data_; }
  static int misalignment(const Tensor& tensor) {
    return static_cast<int>(reinterpret_cast<uintptr_t>(tensor.data_) % 16);
  }
  /// What keeps the memory alive; null for a view.
  static const std::shared_ptr<void>& owner(const Tensor& tensor) { return tensor.owner_; }
  static Tensor with_owner(Tensor view, std::shared_ptr<void> owner) {
    view.owner_ = std::move(owner);
    return view;
  }
  /// New memory of `bytes` for a dense layout that is known to be valid.
  static Tensor allocate(const TensorSpec& spec, int64_t bytes, void* stream);
};

/// Memory aligned to at least 64 bytes. Throws Error when there is none.
std::shared_ptr<void> allocate(Device device, int64_t bytes, void* stream);

}  // namespace tiledag::detail
