#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include <tiledag/base/file_io.h>
#include <tiledag/ops/framework/settings.h>
#include <tiledag/ops/registry.h>

#include "targets.h"

namespace tiledag::fuzz {
namespace {

detail::Example example_call(const detail::Operator& op) {
  const auto& dtypes = op.definition().dtypes;
  return example_of(op, std::ranges::count(dtypes, DType::f32) > 0 ? DType::f32 : dtypes[0],
                    {3, 5});
}

std::string example_graph(const detail::Operator& op) {
  const detail::Example example = example_call(op);
  std::string text = op.variant(example.arguments())->graph.text();
  for (const TensorSpec& input : example.inputs)
    text += fmt::format("#: {}\n", fmt::join(input.shape, "x"));
  return text;
}

/// Every parameter is spelled out, so that each can be changed.
std::string example_words(const detail::Operator& op) {
  std::string text = fmt::format("{}\n", op.signature().name);
  for (const TensorSpec& input : example_call(op).inputs)
    text += fmt::format("{}:{}\n", name_of(input.dtype), fmt::join(input.shape, "x"));
  const std::string given = fmt::format(" {} ", op.definition().example);
  for (const detail::Parameter& parameter : op.signature().parameters) {
    const size_t at = given.find(fmt::format(" {}=", parameter.name));
    if (at == std::string::npos && parameter.default_value) {
      text += fmt::format("{}={}\n", parameter.name, parameter.default_text);
    } else if (at != std::string::npos && !takes_tensor(parameter.kind)) {
      text += given.substr(at + 1, given.find(' ', at + 1) - at - 1) + '\n';
    }
  }
  return text;
}

}  // namespace

std::vector<Input> inputs_of(const Target& target) {
  namespace fs = std::filesystem;
  std::vector<Input> inputs;
  for (const fs::path& file : fs::directory_iterator(fs::path(TILEDAG_FUZZ_INPUTS) / target.name))
    inputs.push_back({file.filename(), detail::read_file(file, 1 << 20)});
  for (const detail::Operator* op : detail::library_operators()) {
    const std::string name = fmt::format("library_{}", op->signature().name);
    if (target.name == "graph") inputs.push_back({name, example_graph(*op)});
    if (target.name == "settings") inputs.push_back({name, example_words(*op)});
  }
  return inputs;
}

}  // namespace tiledag::fuzz
