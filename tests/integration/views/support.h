#pragma once

// The directed tests of views start from tensors that count up, and read results as text.

#include <functional>
#include <string>
#include <vector>

#include <tiledag/dag/numbers/element.h>
#include <tiledag/tiledag.h>

#include "support/devices.h"

namespace tiledag::test {

using Unary = std::function<Value(const Value&)>;

/// 1, 2, 3, ... in row-major order.
inline Tensor counting(const Dims& shape, Device device = Device::cpu(), DType dtype = DType::f32) {
  detail::Elements elements = {dtype, shape, {}};
  for (int64_t i = 1; i <= detail::element_count(shape); ++i)
    elements.bits.push_back(detail::convert(i, dtype));
  return upload(elements, device);
}

/// Such as "[2,2] 1 2 3 4".
inline std::string shown(const Tensor& tensor) {
  std::string text = to_string(tensor.shape());
  for (const uint64_t bits : download(tensor).bits)
    text += " " + detail::format_element(bits, tensor.dtype());
  return text;
}

}  // namespace tiledag::test
