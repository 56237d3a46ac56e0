#include "arrays.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

namespace tiledag::test {
namespace {

int setting_or(const char* name, int usual) {
  const char* text = std::getenv(name);
  return text == nullptr ? usual : std::stoi(text);
}

}  // namespace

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

Draws::Draws(int case_number)
    : engine_(setting_or("TILEDAG_TEST_SEED", 0) * int64_t{1'000'003} + case_number) {}

Doubles Draws::values(int64_t count, int64_t row_length, bool has_specials) {
  const int64_t steps = one_in(2) ? 4 : 1 << 20;
  Doubles values(count);
  for (double& value : values) {
    value = 8 * (static_cast<double>(below(steps)) + 0.5) / static_cast<double>(steps) - 4;
    if (has_specials && one_in(5)) value = -INFINITY;
    if (has_specials && one_in(8 * row_length)) value = NAN;
  }
  return values;
}

GuardedTensor Draws::tensor(const detail::Elements& elements, Device device) {
  std::vector<size_t> order(elements.shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (one_in(3)) std::ranges::shuffle(order, engine_);
  const bool is_odd = one_in(4);
  Dims strides = elements.shape;
  int64_t stride = 1;
  for (const size_t axis : order) {
    if (is_odd && one_in(3)) ++stride;
    strides[axis] = is_odd && one_in(3) ? -stride : stride;
    stride *= elements.shape[axis];
  }
  GuardedTensor made(elements.dtype, elements.shape, {strides, one_in(2), is_odd ? below(3) : 0},
                     device);
  made.write(elements);
  return made;
}

int case_count(int usual) { return setting_or("TILEDAG_TEST_CASES", usual); }

}  // namespace tiledag::test
