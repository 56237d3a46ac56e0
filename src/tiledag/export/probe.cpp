#include <tiledag/export/probe.h>

#include <algorithm>

#include <tiledag/base/fail.h>
#include <tiledag/dag/shapes/layout.h>

namespace tiledag::detail::exporting {

int size_number(int64_t extent) {
  if (extent == 1) return -1;
  const auto* found = std::ranges::find(kProbeSizes, extent);
  if (found == std::end(kProbeSizes)) internal_error("an extent is not one of the call's sizes");
  return static_cast<int>(found - kProbeSizes);
}

std::string product_text(int64_t probe) {
  std::string text;
  for (size_t size = 0; size < std::size(kProbeSizes) && probe != 0; ++size) {
    for (; probe % kProbeSizes[size] == 0; probe /= kProbeSizes[size])
      text += fmt::format("{}n[{}]", text.empty() ? "" : " * ", size);
  }
  if ((probe & (probe - 1)) != 0) internal_error("a number is not a product of the call's sizes");
  if (text.empty()) return std::to_string(probe);
  return probe == 1 ? text : fmt::format("{} * {}", text, probe);
}

int64_t product_value(int64_t probe, std::span<const int64_t> sizes) {
  int64_t value = 1;
  for (size_t size = 0; size < sizes.size() && probe != 0; ++size) {
    for (; probe % kProbeSizes[size] == 0; probe /= kProbeSizes[size])
      value = element_count({value, sizes[size]});
  }
  return element_count({value, probe});
}

}  // namespace tiledag::detail::exporting
