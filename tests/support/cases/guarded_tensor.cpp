#include "support/cases/guarded_tensor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include <tiledag/dag/layout.h>
#include <tiledag/runtime/cuda/cuda_memory.h>

namespace tiledag::test {
namespace {

constexpr unsigned char kGapPattern = 0xa5;

}  // namespace

GuardedTensor::GuardedTensor(DType dtype, const Dims& shape, const Arrangement& arrangement,
                             Device device)
    : tensor_(Tensor::empty({0}, dtype)) {
  const detail::Footprint reach = detail::footprint(shape, arrangement.strides, dtype);
  first_ = arrangement.lead * size_of(dtype) - reach.begin;
  size_ = first_ + reach.end;
  if (device.is_cuda()) {
    memory_ = detail::cuda_allocate(device, size_, nullptr);
    begin_ = static_cast<unsigned char*>(memory_.get());
  } else {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const int64_t usable = detail::round_up(size_, page);
    void* mapping = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) throw std::runtime_error("cannot map guard pages");
    memory_ = {mapping, [=](void* start) { munmap(start, usable + 2 * page); }};
    begin_ = static_cast<unsigned char*>(mapping) + page;
    mprotect(begin_, usable, PROT_READ | PROT_WRITE);
    if (arrangement.ends_at_guard) begin_ += usable - size_;
  }
  tensor_ = Tensor::view(begin_ + first_, dtype, shape, arrangement.strides, device);
  set_bytes(std::vector(size_, kGapPattern));
}

std::vector<unsigned char> GuardedTensor::bytes() const {
  if (!tensor_.device().is_cuda() || size_ == 0) return {begin_, begin_ + size_};
  std::vector<unsigned char> copy(size_);
  detail::cuda_copy(copy.data(), Device::cpu(), begin_, tensor_.device(), size_, nullptr);
  return copy;
}

void GuardedTensor::set_bytes(const std::vector<unsigned char>& bytes) {
  if (tensor_.device().is_cuda() && size_ > 0) {
    detail::cuda_copy(begin_, tensor_.device(), bytes.data(), Device::cpu(), size_, nullptr);
  } else {
    std::ranges::copy(bytes, begin_);
  }
}

void GuardedTensor::write(const detail::Elements& elements) {
  std::vector<unsigned char> image(size_, kGapPattern);
  detail::write_elements(elements, image.data() + first_, tensor_.strides());
  set_bytes(image);
}

detail::Elements GuardedTensor::read() const {
  // Booleans are read as bytes, so that one which is neither 0 nor 1 shows.
  const DType dtype = tensor_.dtype();
  detail::Elements elements =
      detail::read_elements(bytes().data() + first_, dtype == DType::boolean ? DType::u8 : dtype,
                            tensor_.shape(), tensor_.strides());
  elements.dtype = dtype;
  return elements;
}

bool GuardedTensor::gaps_are_intact() const {
  std::vector<unsigned char> image = bytes();
  const int size = size_of(tensor_.dtype());
  detail::for_each_offset(tensor_.shape(), tensor_.strides(), [&](int64_t offset) {
    std::memset(&image[first_ + offset * size], kGapPattern, size);
  });
  return image == std::vector(size_, kGapPattern);
}

}  // namespace tiledag::test
