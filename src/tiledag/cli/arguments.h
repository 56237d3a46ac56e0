#pragma once

// The small languages of the command line. Each parser throws Error, and says what it expected.

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <tiledag/ops/framework/signature.h>
#include <tiledag/runtime/kernel.h>

namespace tiledag::detail {

/// FILE.npy, or DTYPE:FILE.npy.
struct ArrayFile {
  std::string path;
  std::optional<DType> view;
};

/// A SPEC: a file, or a description such as f32:512x512@1,512.
using Spec = std::variant<ArrayFile, TensorSpec>;

Spec parse_spec(const std::string& text);
/// Of a file, this reads only the header.
SpecList describe_specs(const std::vector<std::string>& texts);

Device parse_device(std::string_view text);
Stage parse_stage(std::string_view text);

/// Such as "graph, plan, llvm".
std::string stage_names();

}  // namespace tiledag::detail
