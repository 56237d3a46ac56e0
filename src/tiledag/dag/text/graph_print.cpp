#include <tiledag/base/float_environment.h>
#include <tiledag/dag/ir/node_graph.h>
#include <tiledag/dag/shapes/axis_set.h>
#include <tiledag/dag/text/graph_syntax.h>
#include <tiledag/dag/text/graph_text.h>

namespace tiledag::detail {
namespace {

template <class... Words>
void append_words(std::string& text, const Words&... words) {
  ((text += words), ...);
}

std::string bound_text(Scalar bound) { return constant_text(bound.bits(), bound.dtype()); }

std::string rule_text(const VarRule& rule) {
  std::string text;
  append_words(text, kNumberSetNames[static_cast<int>(rule.holds.kind)], ' ',
               bound_text(rule.holds.least), ' ', bound_text(rule.holds.most), ' ',
               quote_name(rule.text));
  if (!rule.owner.empty()) append_words(text, ' ', quote_name(rule.owner));
  return text;
}

void print_interface(std::string& text, const FlatGraph& graph) {
  append_words(text, "graph ", quote_name(graph.name));
  for (const auto& [word, flag] : kGraphFlags) {
    if (graph.*flag) append_words(text, ' ', word);
  }
  text += '\n';
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const GraphInput& input = graph.inputs[i];
    append_words(text, "input ", std::to_string(i), ' ', quote_name(input.name), ' ',
                 name_of(input.dtype));
    if (input.kind != InputKind::tensor) {
      append_words(text, ' ', kInputKindNames[static_cast<int>(input.kind)]);
    }
    text += '\n';
  }
  for (size_t i = 0; i < graph.vars.size(); ++i) {
    const GraphVar& var = graph.vars[i];
    append_words(text, "var ", std::to_string(i), ' ', quote_name(var.name), ' ',
                 name_of(var.dtype),
                 var.is_repeated ? " seed repeated\n"
                 : var.is_seed   ? " seed\n"
                                 : "\n");
    for (const VarRule& rule : var.rules) append_words(text, "  rule ", rule_text(rule), '\n');
  }
}

void print_node(std::string& text, NodeId id, const Node& node) {
  const Primitive& row = primitive(node.op);
  append_words(text, "  %", std::to_string(id), ": ", name_of(node.dtype), " = ", row.name);
  const bool is_plain = row.mode_kind == ModeKind::none ||
                        (row.mode_kind == ModeKind::branch && node.mode == int(Branch::either));
  if (!is_plain) append_words(text, '.', mode_names(row.mode_kind)[node.mode]);
  if (node.op == Op::node) {
    const NodeDefinition::Signature& signature = node_use(node).definition->signature;
    append_words(text, ' ', signature.name, '.', signature.results[node.mode]);
  }
  for (size_t i = 0; i < node.args.size(); ++i) {
    append_words(text, i == 0 ? " %" : ", %", std::to_string(node.args[i]));
  }
  if (node.op == Op::node) {
    text += attributes_text(node_use(node));
  } else if (node.op == Op::attribute) {
    append_words(text, ' ', quote_name(attribute_name(node)));
  } else if (node.op == Op::constant || node.op == Op::given) {
    append_words(text, ' ', constant_text(node.immediate, node.dtype));
  } else if (node.op == Op::input || node.op == Op::var) {
    append_words(text, ' ', std::to_string(node.immediate));
  } else if (takes_axes(row.shape_rule) && node.immediate != 0) {
    append_words(text, ' ', to_string(AxisSet{node.immediate}.axes()));
  }
  text += '\n';
}

}  // namespace

std::string print_graph(const FlatGraph& graph) {
  const DefaultFloatEnvironment environment;
  std::string text;
  text.reserve(256 + 40 * graph.nodes.size());
  append_words(text, "tiledag ", std::to_string(kGraphVersion), '\n');
  print_interface(text, graph);
  for (NodeId id = 0; id < graph.size(); ++id) print_node(text, id, graph[id]);
  for (const auto& [value, rule] : graph.rules)
    append_words(text, "require %", std::to_string(value), ' ', rule_text(rule), '\n');
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const GraphOutput& output = graph.outputs[i];
    append_words(text, "output ", std::to_string(i), ' ', quote_name(output.name), " %",
                 std::to_string(output.value), output.packed ? " packed\n" : "\n");
  }
  text += "end\n";
  return text;
}

}  // namespace tiledag::detail
