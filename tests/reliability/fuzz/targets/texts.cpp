// The targets whose input is text.

#include <fmt/core.h>

#include <optional>

#include <tiledag/cli/arguments.h>
#include <tiledag/dag/text/graph_text.h>
#include <tiledag/ops/registry.h>

#include "support.h"
#include "targets.h"

namespace tiledag::fuzz {
namespace {

std::vector<std::string> call_in_comments(std::string_view text, const detail::FlatGraph& graph) {
  std::vector<std::string> words;
  size_t input = 0;
  for (const std::string& line : split_lines(text)) {
    if (!line.starts_with("#:")) continue;
    std::string word = line.substr(std::min<size_t>(3, line.size()));
    if (word != "compile" && word.find('=') == std::string::npos) {
      if (input == graph.inputs.size()) continue;
      word = fmt::format("{}:{}", name_of(stored_dtype(graph.inputs[input++])), word);
    }
    words.push_back(word);
  }
  for (; input < graph.inputs.size(); ++input)
    words.push_back(fmt::format("{}:3x5", name_of(stored_dtype(graph.inputs[input]))));
  return words;
}

}  // namespace

bool try_graph(std::string_view bytes) {
  std::optional<detail::FlatGraph> graph;
  if (!is_accepted([&] { graph = detail::parse_graph(bytes, "input"); })) return false;
  const std::string printed = print_graph(*graph);
  std::optional<detail::FlatGraph> again;
  require(is_accepted([&] { again = detail::parse_graph(printed, "printed"); }),
          "a printed graph loads");
  require(again->nodes == graph->nodes && print_graph(*again) == printed,
          "a printed graph loads as itself");

  const MemoryFile file(bytes);
  return is_accepted([&] { try_call({file.path(), {}}, call_in_comments(bytes, *graph)); });
}

bool try_spec(std::string_view bytes) {
  const std::string text(bytes);
  std::optional<detail::Spec> spec;
  if (!is_accepted([&] { spec = detail::parse_spec(text); })) return false;
  const auto* layout = std::get_if<TensorSpec>(&*spec);
  if (layout == nullptr) return true;
  require(layout->shape.size() == layout->strides.size(), "each axis has a stride");

  const std::string rest = text.substr(text.find(':'));
  return is_accepted([&] {
    try_call({"eq", {}}, {text, "i8" + rest});
    try_call({"sum", {}}, {text});
    try_call({"sum", {"dim=0"}}, {text});
  });
}

bool try_settings(std::string_view bytes) {
  const std::vector<std::string> words = split_lines(bytes);
  // Any other OP would open a file, or start a compiler.
  if (words.empty() || detail::find_operator(words[0]) == nullptr) return false;
  return is_accepted([&] { try_call({words[0], {}}, {words.begin() + 1, words.end()}); });
}

}  // namespace tiledag::fuzz
