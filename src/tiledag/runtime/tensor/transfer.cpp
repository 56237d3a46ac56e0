// Moves tensors between devices.

#include <tiledag/base/out_of_memory.h>
#include <tiledag/dag/ir/builder.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/runtime/call/traced_kernel.h>
#include <tiledag/runtime/cuda/cuda_memory.h>
#include <tiledag/runtime/tensor/tensor_access.h>

namespace tiledag {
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
