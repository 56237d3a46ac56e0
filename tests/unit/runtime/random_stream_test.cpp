// A seed's stream is the same however many neighbours a kernel draws at once.

#include <cstdint>
#include <vector>

#include <tiledag/dag/formulas/functions.h>
#include <tiledag/runtime/compile.h>
#include "support/devices.h"
#include "support/philox.h"

namespace tiledag::test {
namespace {

class RandomStream : public OnEachDevice {};
TILEDAG_ON_EACH_DEVICE(RandomStream);

TEST_P(RandomStream, UniformTakesNumberOffsetPlusIndexAtAnyOffsetAndLength) {
  constexpr uint64_t kSeed = 0x0123'4567'89AB'CDEF;
  const Kernel kernel =
      fuse([](Value x, Value seed, Value offset) { return x + uniform(x, seed, offset); });
  // The last two cross a carry between the counter's words, and the end of the stream.
  const std::vector<uint64_t> offsets = {0, 1, 2, 3, (uint64_t{1} << 34) - 41, ~uint64_t{0} - 9};
  for (const int64_t length : {2, 7, 13, 23, 333}) {
    for (const uint64_t offset : offsets) {
      std::vector<float> expected(length);
      for (int64_t i = 0; i < length; ++i) expected[i] = stream_uniform(kSeed, offset + i);
      const Tensor x = tensor(std::vector<float>(length));
      kernel.into({x}, {x}, {kSeed, offset});
      EXPECT_EQ(values_of<float>(x), expected) << length << " from " << offset;
    }
  }
}

}  // namespace
}  // namespace tiledag::test
