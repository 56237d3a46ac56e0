#include <algorithm>
#include <vector>

#include <tiledag/runtime/compile.h>

/// Whether a call that is large enough for the thread pool is right.
extern "C" [[gnu::visibility("default")]] bool adds_rightly(int number) {
  using namespace tiledag;
  static const Kernel kernel = fuse([](const Value& x, const Value& n) { return x + n; });
  constexpr int kCount = 1 << 19;
  const std::vector<int> ones(kCount, 1);
  const Tensor y = kernel({Tensor::view(ones.data(), {kCount})}, {number})[0];
  return std::count(y.data<int>(), y.data<int>() + kCount, 1 + number) == kCount;
}
