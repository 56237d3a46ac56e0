// A seed's stream is the same however many neighbours a kernel draws at once.

#include <algorithm>
#include <cstdint>
#include <vector>

#include <tiledag/dag/formulas/functions.h>
#include <tiledag/runtime/compile.h>
#include "support/cases/machines.h"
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

/// u - amax(u), along one axis of a matrix, where u is the stream from `offset` on.
std::vector<float> below_peaks(const Dims& shape, int axis, uint64_t seed, uint64_t offset) {
  std::vector<float> numbers(shape[0] * shape[1]);
  std::vector<float> peaks(shape[1 - axis]);
  const auto peak_of = [&](size_t i) -> float& {
    return peaks[axis == 0 ? i % shape[1] : i / shape[1]];
  };
  for (size_t i = 0; i < numbers.size(); ++i) {
    numbers[i] = stream_uniform(seed, offset + i);
    peak_of(i) = std::max(peak_of(i), numbers[i]);
  }
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] -= peak_of(i);
  return numbers;
}

TEST_P(RandomStream, AReductionTakesTheSameNumbersUnderEachSchedule) {
  const std::tuple<Dims, int, MachineSize> cases[] = {
      {{70, 3}, 1, MachineSize::real},   {{70, 10}, 1, MachineSize::real},
      {{3, 301}, 1, MachineSize::real},  {{9, 300}, 0, MachineSize::real},
      {{40, 49}, 0, MachineSize::small}, {{2, 1100}, 1, MachineSize::tiny},
      {{301, 4}, 0, MachineSize::real},  {{301, 3}, 0, MachineSize::tiny}};
  for (const auto& [shape, axis, machine] : cases) {
    const Kernel kernel = on_machine(fuse([axis = axis](Value x, Value offset) {
                                       const Value u = x + uniform(x, 5, offset);
                                       return u - amax(u, {axis}, true);
                                     }),
                                     device(), machine);
    const Tensor zeros = tensor(std::vector<float>(shape[0] * shape[1]));
    const Tensor x = Tensor::view(zeros.data(), DType::f32, shape, {shape[1], 1}, device());
    for (const uint64_t offset : {uint64_t{0}, uint64_t{3}, (uint64_t{1} << 34) - 42}) {
      EXPECT_EQ(values_of<float>(kernel({x}, {offset})[0]), below_peaks(shape, axis, 5, offset))
          << to_string(shape) << " from " << offset;
    }
  }
}

}  // namespace
}  // namespace tiledag::test
