#pragma once

// The small languages of the command line. Each parser throws Error, and says what it expected.

#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include <tiledag/dag/scalar.h>
#include <tiledag/runtime/plan.h>
#include <tiledag/runtime/tensor.h>

namespace tiledag::detail {

/// FILE.npy, or DTYPE:FILE.npy.
struct ArrayFile {
  std::string path;
  std::optional<DType> view;
};

/// A SPEC: a file, or a description such as f32:512x512@1,512.
using Spec = std::variant<ArrayFile, TensorSpec>;

Spec parse_spec(const std::string& text);
/// For a file, this reads its header.
TensorSpec describe(const Spec& spec);

/// true, false, an integer, which is held as one, or a float, inf or nan.
Scalar parse_scalar(std::string_view text);
/// Such as 0,-1. An empty text has none.
Dims parse_integers(std::string_view text, char separator);
Device parse_device(std::string_view text);
Stage parse_stage(std::string_view text);

/// Such as "graph, plan, llvm".
std::string stage_names();

}  // namespace tiledag::detail
