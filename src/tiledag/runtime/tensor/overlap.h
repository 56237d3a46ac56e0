#pragma once

// Whether tensors share memory, decided with bounded work.

#include <tiledag/runtime/tensor/tensor.h>

namespace tiledag::detail {

enum class Overlap : uint8_t { none, some, undecided };

/// Whether two tensors, which have elements, have a byte in common.
Overlap find_overlap(const Tensor& a, const Tensor& b);

/// Whether two elements of a layout have one address.
Overlap find_self_overlap(const Dims& shape, const Dims& strides);

/// Whether they are the same elements, in the same order.
bool is_same_view(const Tensor& a, const Tensor& b);

}  // namespace tiledag::detail
