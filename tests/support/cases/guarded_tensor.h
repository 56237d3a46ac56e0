#pragma once

#include <memory>
#include <string>
#include <vector>

#include <tiledag/dag/interpreter/interpreter.h>
#include <tiledag/runtime/tensor/tensor.h>

namespace tiledag::test {

/// Where a tensor lies in memory.
struct Arrangement {
  Dims strides;
  /// On the host, it ends at a page that may not be touched; else it starts just after one.
  bool ends_at_guard = true;
  /// The elements left free before it.
  int64_t lead = 0;
};

/// A tensor between guard pages, or filling its allocation on a GPU. Its gaps hold a pattern,
/// unless they are so vast that they must stay untouched.
class GuardedTensor {
 public:
  GuardedTensor(DType dtype, const Dims& shape, const Arrangement& arrangement, Device device);

  const Tensor& tensor() const { return tensor_; }
  void write(const detail::Elements& elements);
  detail::Elements read() const;
  /// Whether every byte that is not an element still holds the pattern.
  bool gaps_are_intact() const;

 private:
  bool is_sparse() const { return size_ > int64_t{1} << 30; }
  /// Moves `count` bytes to or from the byte `at` of the memory.
  void fetch(void* to, int64_t at, int64_t count) const;
  void put(const void* from, int64_t at, int64_t count);
  std::vector<unsigned char> bytes() const;

  std::shared_ptr<void> memory_;
  unsigned char* begin_ = nullptr;
  int64_t size_ = 0;
  int64_t first_ = 0;  ///< the byte at which the first element is
  Tensor tensor_;
};

}  // namespace tiledag::test
