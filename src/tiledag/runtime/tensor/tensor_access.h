#pragma once

#include <memory>
#include <utility>

#include <tiledag/runtime/tensor/tensor.h>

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
  /// As Tensor::view, with no checks, for another library's array whose address is aligned.
  static Tensor trusted_view(void* data, DType dtype, size_t rank, const int64_t* shape,
                             const int64_t* strides, Device device, bool is_read_only) {
    Tensor tensor(data, dtype, {}, {}, device);
    tensor.is_read_only_ = is_read_only;
    for (size_t axis = 0; axis < rank; ++axis) {
      tensor.shape_.push_back(shape[axis]);
      tensor.strides_.push_back(strides[axis]);
    }
    return tensor;
  }
  /// New memory of `bytes` for a dense layout that is known to be valid.
  static Tensor allocate(const TensorSpec& spec, int64_t bytes, void* stream);
};

/// Memory aligned to at least 64 bytes. Throws Error when there is none.
std::shared_ptr<void> allocate(Device device, int64_t bytes, void* stream);

/// For new memory of the host, if it is large: faulting 4 KiB pages in takes longer than most
/// kernels do.
void advise_huge_pages(void* data, int64_t bytes);

}  // namespace tiledag::detail
