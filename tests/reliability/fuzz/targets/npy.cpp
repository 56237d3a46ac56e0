#include <algorithm>
#include <optional>

#include <tiledag/cli/npy.h>
#include <tiledag/cli/npy_header.h>
#include <tiledag/dag/shapes/layout.h>

#include "support.h"
#include "targets.h"

namespace tiledag::fuzz {
namespace {

bool is_read(std::string_view bytes, const std::string& path, std::optional<DType> view) {
  std::optional<TensorSpec> spec;
  std::optional<Tensor> tensor;
  is_accepted([&] { spec = detail::read_npy_spec(path, view); });
  is_accepted([&] { tensor = detail::read_npy(path, view); });
  require(spec.has_value() == tensor.has_value(), "explain and run take the same files");
  if (!tensor) return false;
  require(spec->dtype == tensor->dtype() && spec->shape == tensor->shape() &&
              spec->strides == tensor->strides(),
          "explain and run see the same array");

  const size_t size = size_of(spec->dtype);
  const std::string_view read(static_cast<const char*>(tensor->data()), tensor->size() * size);
  require(read.size() < bytes.size(), "the file holds the elements");
  std::string swapped(read);
  for (auto at = swapped.begin(); at != swapped.end(); at += size) std::reverse(at, at + size);
  require(bytes.ends_with(read) || bytes.ends_with(swapped), "the elements end the file");

  const detail::NpyHeader header = detail::parse_npy_header(
      detail::format_npy_header(spec->dtype, spec->shape, false), spec->dtype);
  require(header.shape == spec->shape, "a written header is read as itself");
  return true;
}

}  // namespace

bool try_npy(std::string_view bytes) {
  const MemoryFile file(bytes);
  is_read(bytes, file.path(), detail::kDTypes[bytes.size() % std::size(detail::kDTypes)].dtype);
  return is_read(bytes, file.path(), std::nullopt);
}

}  // namespace tiledag::fuzz
