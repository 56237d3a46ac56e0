#include <tiledag/report/passes.h>

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include <tiledag/dag/ir/flat_graph.h>
#include <tiledag/report/graph_picture.h>
#include <tiledag/report/markup.h>

namespace tiledag::detail::report {
namespace {

/// The operations that stand for one written node.
struct Fate {
  std::vector<size_t> steps;
  std::vector<std::string> simplified;  ///< in the first of those steps, as is `lowered`
  int64_t lowered = 0;
  bool keeps_type = true;
};

bool is_operation(const Node& node) { return node.args.size() > 0; }

bool moves_elements(const Node& node) { return is_view(node.op) || node.op == Op::cat; }
constexpr const char* kMoved = "done by the places of loads and stores";

std::map<NodeId, Fate> fates_of(const FlatGraph& written, const Side& side) {
  std::map<NodeId, Fate> fates;
  for (size_t step = 0; step < side.steps.size(); ++step) {
    for (const FlatGraph& graph : side.steps[step].graphs) {
      for (const Node& node : graph.nodes) {
        if (node.origin < 0 || node.origin >= written.size()) continue;
        const Node& source = written[node.origin];
        // A load of what an earlier kernel computed is not that work again.
        if (node.op == Op::input && source.op != Op::input && source.op != Op::node &&
            source.op != Op::iota)
          continue;
        Fate& fate = fates[node.origin];
        if (fate.steps.empty() || fate.steps.back() != step) fate.steps.push_back(step);
        if (fate.steps.size() > 1 || !is_operation(node)) continue;
        fate.simplified.push_back(node.op == source.op && node.mode == source.mode
                                      ? std::string()
                                      : node_label(graph, node));
        if (node.op == source.op && node.dtype != source.dtype) fate.keeps_type = false;
      }
    }
    for (const FlatGraph& graph : side.steps[step].listings[0].lowered) {
      for (const Node& node : graph.nodes) {
        const auto fate = fates.find(node.origin);
        if (is_operation(node) && fate != fates.end() && fate->second.steps[0] == step)
          ++fate->second.lowered;
      }
    }
  }
  return fates;
}

std::string describe_fate(const FlatGraph& written, const Node& node, const Fate& fate) {
  constexpr size_t kMostNamed = 4;
  if (node.op == Op::node && fate.simplified.empty()) return "runs as a hand-written kernel";
  if (fate.simplified.empty() && moves_elements(node)) return kMoved;
  if (fate.simplified.empty()) {
    return node.op == Op::extent || node.op == Op::iota ? "follows from the shapes"
                                                        : "folded to a constant";
  }
  std::string text;
  if (fate.simplified.size() == 1 && (fate.simplified[0].empty() || is_reduction(node.op))) {
    text = fate.keeps_type ? "kept" : "kept, in another dtype";
  } else if (fate.simplified.size() > kMostNamed) {
    text = "rewritten as " + counted(std::ssize(fate.simplified), "operation");
  } else {
    for (const std::string& label : fate.simplified)
      text += (text.empty() ? "rewritten as " : ", ") +
              (label.empty() ? node_label(written, node) : label);
  }
  if (fate.lowered == 0) return text + "; lowered to nothing of its own";
  return fate.lowered == std::ssize(fate.simplified)
             ? text
             : fmt::format("{}; lowered to {}", text, counted(fate.lowered, "primitive"));
}

std::string describe_steps(const Fate& fate) {
  std::string text;
  for (const size_t step : fate.steps)
    text += fmt::format("{}{}", text.empty() ? "" : ", ", step + 1);
  return fmt::format(" (kernel{} {})", fate.steps.size() == 1 ? "" : "s", text);
}

int64_t operations_in(const std::vector<FlatGraph>& graphs) {
  int64_t count = 0;
  for (const FlatGraph& graph : graphs) {
    count += std::ranges::count_if(
        graph.nodes, [](const Node& node) { return is_operation(node) && node.origin >= 0; });
  }
  return count;
}

}  // namespace

std::set<NodeId> removed_nodes(const FlatGraph& written, const Side& side) {
  const std::map<NodeId, Fate> fates = fates_of(written, side);
  std::set<NodeId> removed;
  for (NodeId id = 0; id < written.size() && !side.steps.empty(); ++id) {
    if (is_operation(written[id]) && !fates.contains(id)) removed.insert(id);
  }
  return removed;
}

std::string passes_html(const FlatGraph& written, const Side& side) {
  const std::map<NodeId, Fate> fates = fates_of(written, side);
  const std::vector<bool> needed = needed_nodes(written);
  int64_t count = 0;
  std::string rows;
  for (NodeId id = 0; id < written.size(); ++id) {
    const Node& node = written[id];
    if (!is_operation(node) || !needed[id]) continue;
    ++count;
    const auto fate = fates.find(id);
    const bool is_elementwise = primitive(node.op).shape_rule == ShapeRule::elementwise;
    const std::string text = fate != fates.end()
                                 ? describe_fate(written, node, fate->second) +
                                       (side.steps.size() > 1 ? describe_steps(fate->second) : "")
                             : is_elementwise       ? "simplified away"
                             : moves_elements(node) ? kMoved
                                                    : "takes no code";
    rows += fmt::format("<tr data-n=\"{}\"><th>{} {}<td>{}\n", id,
                        escaped(node_label(written, node)), name_of(node.dtype), escaped(text));
  }
  int64_t simplified = 0;
  int64_t lowered = 0;
  for (const StepReport& step : side.steps) {
    simplified += operations_in(step.graphs);
    lowered += operations_in(step.listings[0].lowered);
  }
  return fmt::format(
      "<article><h2>What the passes changed</h2><p>{} as written; {} once simplified and fused "
      "into "
      "{}; {} once lowered to what the machine does directly. No pass changes a result.</p>"
      "<table>{}</table></article>\n",
      counted(count, "operation"), grouped(simplified), counted(std::ssize(side.steps), "kernel"),
      grouped(lowered), rows);
}

}  // namespace tiledag::detail::report
