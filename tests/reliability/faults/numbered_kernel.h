#pragma once

#include <tiledag/tiledag.h>

#include "support/devices.h"

namespace tiledag::test {

/// Runs a kernel that no other number has, and says whether its result is right. It allocates
/// nothing outside the library.
inline bool runs_kernel(int number) {
  const Kernel kernel = fuse([number](const Value& x) { return x * 3 + number; });
  const float x[2] = {1, 2};
  float y[2] = {};
  kernel.into({Tensor::view(y, {2})}, {Tensor::view(x, {2})});
  return y[0] == static_cast<float>(3 + number) && y[1] == static_cast<float>(6 + number);
}

}  // namespace tiledag::test
