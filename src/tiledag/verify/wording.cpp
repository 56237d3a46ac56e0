#include <tiledag/verify/wording.h>

#include <algorithm>

#include <tiledag/base/fail.h>
#include <tiledag/dag/ir/node_use.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/verify/verify.h>

namespace tiledag {
namespace detail::verify {
namespace {

constexpr size_t kMostShown = 12;

/// The value that more than half have, if there is one.
uint64_t likely_majority(const std::vector<uint64_t>& values) {
  uint64_t leader = 0;
  int64_t lead = 0;
  for (const uint64_t value : values) {
    if (lead == 0) leader = value;
    lead += value == leader ? 1 : -1;
  }
  return leader;
}

std::string indented(const std::string& lines) {
  std::string text = "  ";
  for (const char letter : lines) text += letter == '\n' ? "\n  " : std::string(1, letter);
  return text + '\n';
}

}  // namespace

std::string elements_text(const Elements& elements) {
  const std::vector<uint64_t>& bits = elements.bits;
  const auto text_of = [&](uint64_t element) { return format_element(element, elements.dtype); };
  if (bits.size() == 1) return text_of(bits[0]);
  std::string text = describe_tensor(elements.dtype, elements.shape);
  const uint64_t usual = likely_majority(bits);
  const size_t others = bits.size() - std::ranges::count(bits, usual);
  if (bits.size() > kMostShown && others <= kMostShown) {
    text += " of " + text_of(usual);
    for (size_t i = 0, shown = 0; i < bits.size(); ++i) {
      if (bits[i] == usual) continue;
      text += fmt::format(" {} {} at {}", shown++ == 0 ? "but for" : "and", text_of(bits[i]),
                          element_name("", elements.shape, i));
    }
    return text;
  }
  text += " {";
  for (size_t i = 0; i < std::min(bits.size(), kMostShown); ++i) {
    text += (i == 0 ? "" : ", ") + text_of(bits[i]);
  }
  return text + (bits.size() > kMostShown ? ", ...}" : "}");
}

std::string element_name(const std::string& tensor, const Dims& shape, size_t element) {
  if (element_count(shape) == 1) return tensor;
  Dims index = shape;
  for (size_t axis = shape.size(); axis-- > 0;) {
    index[axis] = static_cast<int64_t>(element) % shape[axis];
    element /= shape[axis];
  }
  return tensor + to_string(index);
}

std::string expression_text(const FlatGraph& graph, NodeId id, int depth) {
  const Node& node = graph[id];
  if (node.op == Op::input) return graph.inputs[node.immediate].name;
  if (node.op == Op::constant) return format_element(node.immediate, node.dtype);
  const bool is_widening = node.op == Op::cast && holds_all(node.dtype, graph[node.args[0]].dtype);
  if (is_widening || primitive(node.op).shape_rule == ShapeRule::replaced) {
    return expression_text(graph, node.args[0], depth);
  }
  if (depth == 0) return "...";
  std::string text(node.op == Op::cast   ? name_of(node.dtype)
                   : node.op == Op::node ? node_use(node).definition->signature.name
                                         : primitive(node.op).name);
  for (size_t i = 0; i < node.args.size(); ++i) {
    if (is_view(node.op) && view_operand(node.op, i) == ViewOperand::size) break;
    text += (i == 0 ? "(" : ", ") + expression_text(graph, node.args[i], depth - 1);
  }
  return node.args.size() == 0 ? text : text + ')';
}

}  // namespace detail::verify

std::string to_string(const CheckReport& report) try {
  using detail::verify::indented;
  std::string text = report.findings.empty() ? "nothing found\n" : "";
  for (const Finding& finding : report.findings) {
    text +=
        fmt::format("{}: {}\n{}", finding.kind, finding.message, indented(finding.witness.text));
  }
  if (report.worst_error) {
    text += fmt::format("worst error: {:.3g} ULP\n", report.worst_error->ulps);
    if (report.worst_error->ulps > 0) text += indented(report.worst_error->witness.text);
  }
  text += "not examined:\n";
  for (const std::string& item : report.not_examined) text += indented(item);
  return text;
} catch (const std::bad_alloc&) {
  detail::fail_out_of_memory();
}

std::string to_string(const DiffReport& report) try {
  constexpr std::string_view kVerdicts[] = {"different", "no difference, proved",
                                            "no difference found, but only sampled"};
  return fmt::format("{}: {}\n{}", kVerdicts[static_cast<int>(report.verdict)], report.reason,
                     report.witness ? detail::verify::indented(report.witness->text) : "");
} catch (const std::bad_alloc&) {
  detail::fail_out_of_memory();
}

}  // namespace tiledag
