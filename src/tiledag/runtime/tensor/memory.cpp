#include <fmt/core.h>
#include <sys/mman.h>

#include <cstdlib>

#include <tiledag/base/fail.h>
#include <tiledag/dag/ir/builder.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/runtime/call/kernel_state.h>
#include <tiledag/runtime/cuda/cuda_memory.h>
#include <tiledag/runtime/tensor/tensor_access.h>

namespace tiledag::detail {
namespace {

constexpr uintptr_t kCacheLine = 64;
constexpr uintptr_t kHugePage = 2 << 20;

/// Puts a shared_ptr's control block at the start of the memory that it owns, to allocate once.
template <class T>
struct InBlock {
  using value_type = T;
  void* block;

  explicit InBlock(void* block) : block(block) {}
  template <class Other>
  InBlock(InBlock<Other> other) : block(other.block) {}

  T* allocate(size_t /*count*/) {
    static_assert(sizeof(T) <= kCacheLine);
    return static_cast<T*>(block);
  }
  void deallocate(T* /*control*/, size_t /*count*/) { std::free(block); }
  bool operator==(const InBlock&) const = default;
};

std::shared_ptr<void> host_allocate(int64_t bytes) {
  void* block = std::malloc(bytes + 2 * kCacheLine);
  if (block == nullptr)
    throw OutOfMemory(fmt::format("out of memory: the host has no room for {} bytes", bytes));
  const uintptr_t data = (reinterpret_cast<uintptr_t>(block) + 2 * kCacheLine - 1) & -kCacheLine;
  advise_huge_pages(reinterpret_cast<void*>(data), bytes);
  return {reinterpret_cast<void*>(data), [](void*) {}, InBlock<char>(block)};
}

}  // namespace

void advise_huge_pages(void* data, int64_t bytes) {
  if (static_cast<uintptr_t>(bytes) < 2 * kHugePage) return;
  const auto start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t first = (start + kHugePage - 1) & -kHugePage;
  // This is advice, and may be refused.
  madvise(reinterpret_cast<void*>(first), (start + bytes - first) & -kHugePage, MADV_HUGEPAGE);
}

std::shared_ptr<void> allocate(Device device, int64_t bytes, void* stream) {
  return device.is_cuda() ? cuda_allocate(device, bytes, stream) : host_allocate(bytes);
}

}  // namespace tiledag::detail

namespace tiledag {

// Moves tensors between devices.
namespace {

const Kernel& copy_kernel() {
  static const Kernel kernel =
      detail::traced_kernel([](std::span<const DType> inputs, std::span<const DType>) {
        detail::Builder builder("copy");
        builder.output(builder.input(inputs[0], "source"), "copy");
        return Graph(std::move(builder).finish());
      });
  return kernel;
}

bool has_strides(const Tensor& tensor, const Dims& strides) {
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (tensor.shape()[axis] > 1 && tensor.strides()[axis] != strides[axis]) return false;
  }
  return true;
}

}  // namespace

Tensor Tensor::to(Device device, void* stream) const try {
  using detail::TensorAccess;
  if (device == device_) return *this;
  const Dims dense = detail::dense_strides_like(shape_, strides_);
  const int64_t bytes = detail::byte_count(shape_, dtype_);
  // Between two GPUs, the stream is the source's.
  Tensor copy = TensorAccess::allocate({dtype_, shape_, dense, device}, bytes,
                                       device_.is_cuda() ? nullptr : stream);
  if (bytes == 0) return copy;

  Tensor source = *this;
  if (!has_strides(source, dense)) {
    source = TensorAccess::allocate({dtype_, shape_, dense, device_}, bytes, stream);
    copy_kernel().into({source}, {*this}, {}, {.stream = stream});
  }
  detail::cuda_copy(copy.data_, device, source.data_, device_, bytes, stream);
  return copy;
} catch (const std::bad_alloc&) {
  detail::fail_out_of_memory();
}

}  // namespace tiledag
