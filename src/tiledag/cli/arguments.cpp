#include <tiledag/cli/arguments.h>

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <vector>

#include <tiledag/cli/npy.h>
#include <tiledag/dag/element.h>
#include <tiledag/dag/fail.h>
#include <tiledag/dag/layout.h>
#include <tiledag/ops/registry.h>

namespace tiledag::detail {
namespace {

/// By Stage.
constexpr std::string_view kStageArguments[] = {"graph", "plan", "llvm", "assembly",
                                                "cuda",  "ptx",  "sass"};

/// Nothing, unless the whole text is a number in the type's range.
template <class Number>
std::optional<Number> whole_number(std::string_view text) {
  Number value = {};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::string all_dtype_names() {
  std::vector<DType> dtypes;
  for (const DTypeInfo& row : kDTypes) dtypes.push_back(row.dtype);
  return comma_list(dtypes);
}

bool file_exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

TensorSpec parse_layout(DType dtype, std::string_view text) {
  const size_t at = text.find('@');
  const Dims shape = parse_integers(text.substr(0, at), 'x');
  byte_count(shape, dtype);
  if (at == std::string_view::npos) return {dtype, shape};
  const Dims strides = parse_integers(text.substr(at + 1), ',');
  if (strides.size() != shape.size()) {
    fail("the shape has {} extents, but there are {} strides", shape.size(), strides.size());
  }
  footprint(shape, strides, dtype);
  return {dtype, shape, strides};
}

}  // namespace

Spec parse_spec(const std::string& text) {
  const size_t colon = text.find(':');
  if (colon == std::string::npos) return ArrayFile{text, {}};
  const std::string prefix = text.substr(0, colon);
  const std::string rest = text.substr(colon + 1);
  const std::optional<DType> dtype = prefix == "bool" ? DType::boolean : find_dtype(prefix);
  if (!dtype) {
    if (file_exists(text) || prefix.find('/') != std::string::npos) return ArrayFile{text, {}};
    fail("{}: '{}' is not a dtype; they are {}", text, prefix, all_dtype_names());
  }
  const bool looks_like_shape = rest.find_first_not_of("0123456789x@,-") == std::string::npos;
  if (rest.ends_with(".npy") || (!looks_like_shape && file_exists(rest))) {
    return ArrayFile{rest, dtype};
  }
  try {
    return parse_layout(*dtype, rest);
  } catch (const Error& error) {
    fail("{}: {} (a SPEC is like f32:4096x1024, f32:512x512@1,512, f32: or FILE.npy)", text,
         error.what());
  }
}

TensorSpec describe(const Spec& spec) {
  if (const auto* file = std::get_if<ArrayFile>(&spec))
    return read_npy_spec(file->path, file->view);
  return std::get<TensorSpec>(spec);
}

Scalar parse_scalar(std::string_view text) {
  if (text == "true" || text == "True") return true;
  if (text == "false" || text == "False") return false;
  const std::string_view number =
      text.starts_with('+') && !text.starts_with("+-") ? text.substr(1) : text;
  if (const auto value = whole_number<int64_t>(number)) {
    return *value == 0 && number.starts_with('-') ? Scalar(-0.0) : Scalar(*value);
  }
  if (const auto value = whole_number<uint64_t>(number)) return *value;
  // As a float it would be rounded, perhaps back into the range that it is outside of.
  if (number.find_first_not_of("-0123456789") == std::string_view::npos &&
      whole_number<double>(number)) {
    fail("the integer {} does not fit 64 bits; add .0 to have it rounded to a float", text);
  }
  if (const auto value = whole_number<double>(number)) return *value;
  fail("'{}' is not true, false, or a number in the range of f64", text);
}

Dims parse_integers(std::string_view text, char separator) {
  Dims values;
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    const std::string_view item = text.substr(start, end - start);
    const std::optional<int64_t> value = whole_number<int64_t>(item);
    if (!value) fail("'{}' is not a 64-bit integer", item);
    values.push_back(*value);
    start = end + 1;
  }
  return values;
}

Device parse_device(std::string_view text) {
  constexpr std::string_view kIndexed = "cuda:";
  if (text == "cpu") return Device::cpu();
  if (text == "cuda") return Device::cuda();
  if (text.starts_with(kIndexed)) {
    if (const auto index = whole_number<int>(text.substr(kIndexed.size()))) {
      return Device::cuda(*index);
    }
  }
  fail("'{}' is not a device; give cpu, cuda or cuda:N", text);
}

Stage parse_stage(std::string_view text) {
  const auto* found = std::ranges::find(kStageArguments, text);
  if (found == std::end(kStageArguments))
    fail("'{}' is not a stage; they are {}", text, stage_names());
  return static_cast<Stage>(found - kStageArguments);
}

std::string stage_names() { return comma_list(kStageArguments); }

}  // namespace tiledag::detail
