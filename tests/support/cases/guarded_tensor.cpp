#include "support/cases/guarded_tensor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include <tiledag/dag/shapes/layout.h>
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
    void* mapping = mmap(nullptr, usable + 2 * page, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) throw std::runtime_error("cannot map guard pages");
    memory_ = {mapping, [=](void* start) { munmap(start, usable + 2 * page); }};
    begin_ = static_cast<unsigned char*>(mapping) + page;
    mprotect(begin_, usable, PROT_READ | PROT_WRITE);
    if (is_sparse()) madvise(begin_, usable, MADV_NOHUGEPAGE);
    if (arrangement.ends_at_guard) begin_ += usable - size_;
  }
  tensor_ = Tensor::view(begin_ + first_, dtype, shape, arrangement.strides, device);
  if (!is_sparse()) put(std::vector(size_, kGapPattern).data(), 0, size_);
}

void GuardedTensor::fetch(void* to, int64_t at, int64_t count) const {
  if (tensor_.device().is_cuda() && count > 0) {
    detail::cuda_copy(to, Device::cpu(), begin_ + at, tensor_.device(), count, nullptr);
  } else {
    std::copy_n(begin_ + at, count, static_cast<unsigned char*>(to));
  }
}

void GuardedTensor::put(const void* from, int64_t at, int64_t count) {
  if (tensor_.device().is_cuda() && count > 0) {
    detail::cuda_copy(begin_ + at, tensor_.device(), from, Device::cpu(), count, nullptr);
  } else {
    std::copy_n(static_cast<const unsigned char*>(from), count, begin_ + at);
  }
}

std::vector<unsigned char> GuardedTensor::bytes() const {
  std::vector<unsigned char> copy(size_);
  fetch(copy.data(), 0, size_);
  return copy;
}

void GuardedTensor::write(const detail::Elements& elements) {
  if (is_sparse()) {
    const int size = size_of(elements.dtype);
    const uint64_t* next = elements.bits.data();
    detail::for_each_offset(elements.shape, tensor_.strides(),
                            [&](int64_t offset) { put(next++, first_ + offset * size, size); });
    return;
  }
  std::vector<unsigned char> image(size_, kGapPattern);
  detail::write_elements(elements, image.data() + first_, tensor_.strides());
  put(image.data(), 0, size_);
}

detail::Elements GuardedTensor::read() const {
  const DType dtype = tensor_.dtype();
  if (is_sparse()) {
    detail::Elements elements = {dtype, tensor_.shape(), {}};
    detail::for_each_offset(elements.shape, tensor_.strides(), [&](int64_t offset) {
      fetch(&elements.bits.emplace_back(), first_ + offset * size_of(dtype), size_of(dtype));
    });
    return elements;
  }
  // Booleans are read as bytes, so that one which is neither 0 nor 1 shows.
  detail::Elements elements =
      detail::read_elements(bytes().data() + first_, dtype == DType::boolean ? DType::u8 : dtype,
                            tensor_.shape(), tensor_.strides());
  elements.dtype = dtype;
  return elements;
}

bool GuardedTensor::gaps_are_intact() const {
  if (is_sparse()) return true;
  std::vector<unsigned char> image = bytes();
  const int size = size_of(tensor_.dtype());
  detail::for_each_offset(tensor_.shape(), tensor_.strides(), [&](int64_t offset) {
    std::memset(&image[first_ + offset * size], kGapPattern, size);
  });
  return image == std::vector(size_, kGapPattern);
}

}  // namespace tiledag::test
