#include <tiledag/verify/wide.h>

#include <algorithm>

#include <tiledag/base/error.h>
#include <tiledag/dag/ir/builder.h>
#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail::verify {
namespace {

bool is_float_input(const Unknown& unknown) { return is_float(unknown.dtype) && !unknown.is_var; }
DType wide_dtype(DType dtype) { return is_float(dtype) ? DType::f64 : dtype; }

bool reads_only_the_shape(const Node& node, size_t operand) {
  if (primitive(node.op).shape_rule == ShapeRule::view)
    return view_operand(node.op, operand) == ViewOperand::shape;
  return node.op == Op::extent || node.op == Op::iota || (node.op == Op::broadcast && operand == 1);
}

/// For each unknown, whether it is an input of floats, or of integers that are only used as floats.
std::vector<bool> inputs_as_floats(const Space& space) {
  const FlatGraph& graph = space.operators[0].graph;
  std::vector<bool> as_floats(space.unknowns.size(), !is_on_integers(space, graph));
  const auto exclude = [&](NodeId id) {
    if (graph[id].op == Op::input) as_floats[graph[id].immediate] = false;
  };
  for (const GraphOutput& output : graph.outputs) exclude(output.value);
  for (const Node& node : graph.nodes) {
    if (node.op == Op::cast && is_float(node.dtype)) continue;
    for (size_t i = 0; i < node.args.size(); ++i) {
      if (!reads_only_the_shape(node, i)) exclude(node.args[i]);
    }
  }
  for (size_t i = 0; i < as_floats.size(); ++i) {
    const Unknown& unknown = space.unknowns[i];
    as_floats[i] = is_float_input(unknown) ||
                   (as_floats[i] && !unknown.is_var && graph.inputs[i].kind != InputKind::packed);
  }
  return as_floats;
}

}  // namespace

std::vector<bool> uniform_nodes(const Space& space, const FlatGraph& graph) {
  std::vector<bool> uniform;
  uniform.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    uniform.push_back(node.op == Op::input ? space.unknowns[node.immediate].is_var
                                           : node.op != Op::domain &&
                                                 std::ranges::all_of(node.args, [&](NodeId arg) {
                                                   return uniform[arg];
                                                 }));
  }
  return uniform;
}

bool is_on_integers(const Space& space, const FlatGraph& graph) {
  return std::ranges::none_of(space.unknowns, is_float_input) &&
         std::ranges::all_of(graph.outputs, [&](const GraphOutput& output) {
           return !is_float(graph[output.value].dtype);
         });
}

Closed widened(const Space& space, const Closed& closed) {
  const FlatGraph& graph = closed.graph;
  const std::vector<bool> uniform = uniform_nodes(space, graph);
  const bool widens_integers = is_on_integers(space, graph);
  const std::vector<bool> as_floats = inputs_as_floats(space);
  Builder builder(graph.name);
  builder.graph().common_shape = graph.common_shape;
  builder.graph().inputs = graph.inputs;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (as_floats[i]) builder.graph().inputs[i].dtype = DType::f64;
  }

  // A sum whose bits are read is there to be rounded, as when adding 2^23 gives a whole number.
  std::vector<bool> is_read_as_bits(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    if (node.op == Op::bitcast) is_read_as_bits[node.args[0]] = true;
  }

  std::vector<NodeId> copies;
  const auto as_written = [&](Node node) {
    for (NodeId& arg : node.args) arg = builder.cast(copies[arg], graph[arg].dtype);
    return builder.add(node);
  };
  const auto in_f64 = [&](Node node) {
    node.dtype = node.op == Op::input ? builder.graph().inputs[node.immediate].dtype
                                      : wide_dtype(node.dtype);
    for (NodeId& arg : node.args) {
      arg = node.op == Op::cast ? copies[arg]
                                : builder.cast(copies[arg], wide_dtype(graph[arg].dtype));
    }
    return builder.add(node);
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool converts_integer =
        node.op == Op::cast && !is_float(builder.dtype(copies[node.args[0]]));
    const bool is_sum = node.op == Op::add || node.op == Op::sub || node.op == Op::fma;
    const bool stays = (is_sum && is_read_as_bits[id]) || uniform[id] || node.op == Op::bitcast ||
                       (converts_integer && !widens_integers);
    try {
      copies.push_back(stays ? as_written(node) : in_f64(node));
    } catch (const Error&) {  // a hand-written node that has no form in f64
      copies.push_back(as_written(node));
    }
  }
  for (const GraphOutput& output : graph.outputs) {
    builder.output(builder.cast(copies[output.value], wide_dtype(graph[output.value].dtype)),
                   output.name, output.packed);
  }
  return {std::move(builder).finish(), closed.call};
}

Case widened(const Space& space, Case values) {
  const std::vector<bool> as_floats = inputs_as_floats(space);
  for (size_t i = 0; i < values.size(); ++i) {
    if (!as_floats[i]) continue;
    for (uint64_t& bits : values[i].bits) bits = convert(bits, values[i].dtype, DType::f64);
    values[i].dtype = DType::f64;
  }
  return values;
}

}  // namespace tiledag::detail::verify
