#pragma once

// The small languages of the command line. Each parser throws Error, and says what it expected.

#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include <tiledag/ops/signature.h>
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

Device parse_device(std::string_view text);
Stage parse_stage(std::string_view text);

/// Such as "graph, plan, llvm".
std::string stage_names();

}  // namespace tiledag::detail
