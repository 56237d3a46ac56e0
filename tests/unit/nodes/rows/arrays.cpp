#include "arrays.h"

#include <cmath>

#include "support/cases/random_case.h"

namespace tiledag::test {

detail::Elements elements_of(const Doubles& values, DType dtype, const Dims& shape) {
  detail::Elements elements = {dtype, shape, {}};
  elements.bits.reserve(values.size());
  for (const double value : values) elements.bits.push_back(detail::convert(value, dtype));
  return elements;
}

Doubles doubles_of(const detail::Elements& elements) {
  Doubles values;
  values.reserve(elements.bits.size());
  for (const uint64_t bits : elements.bits)
    values.push_back(detail::to_double(bits, elements.dtype));
  return values;
}

Doubles random_values(Choices& choices, int64_t count, int64_t row_length, bool has_specials) {
  const int64_t steps = choices.one_in(2) ? 4 : 1 << 20;
  Doubles values(count);
  for (double& value : values) {
    value = 8 * (static_cast<double>(choices.below(steps)) + 0.5) / static_cast<double>(steps) - 4;
    if (has_specials && choices.one_in(5)) value = -INFINITY;
    if (has_specials && choices.one_in(8 * row_length)) value = NAN;
  }
  return values;
}

GuardedTensor placed_anyhow(Choices& choices, const detail::Elements& elements, Device device) {
  const Arrangement arrangement =
      random_arrangement(choices, elements.shape, /*is_written=*/true, /*is_plain=*/false);
  GuardedTensor made(elements.dtype, elements.shape, arrangement, device);
  made.write(elements);
  return made;
}

}  // namespace tiledag::test
