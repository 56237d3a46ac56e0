#include <tiledag/ops/operator.h>

#include <algorithm>

#include <tiledag/dag/element.h>
#include <tiledag/dag/fail.h>
#include <tiledag/dag/value_access.h>
#include <tiledag/ops/registry.h>
#include <tiledag/runtime/traced_kernel.h>

namespace tiledag::detail {
namespace {

bool takes_dtype(const Signature& signature, DType dtype) {
  return std::ranges::find(signature.dtypes, dtype) != signature.dtypes.end();
}

DType shared_dtype(const Signature& signature, std::span<const DType> inputs) {
  if (inputs.size() != signature.inputs.size()) {
    fail("{}: takes {} inputs ({}), but was given {}", signature.name, signature.inputs.size(),
         comma_list(signature.inputs), inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!takes_dtype(signature, inputs[i])) {
      fail("{}: {} is {}, but must be one of {}", signature.name, signature.inputs[i],
           name_of(inputs[i]), comma_list(signature.dtypes));
    }
    if (inputs[i] != inputs[0]) {
      fail("{}: the inputs must share one dtype, but {} is {} and {} is {}", signature.name,
           signature.inputs[0], name_of(inputs[0]), signature.inputs[i], name_of(inputs[i]));
    }
  }
  return inputs[0];
}

bool is_in_range(Scalar value, DType integer) {
  if (!is_float(value.dtype())) return is_representable(value.bits(), value.dtype(), integer);
  // Rounded toward zero, the ends of a 64-bit range are the last doubles inside it.
  const auto end = [&](uint64_t bits) {
    return std::bit_cast<double>(convert(bits, integer, DType::f64, Round::TRUNC));
  };
  const auto number = std::bit_cast<double>(value.bits());
  return number >= end(lowest_bits(integer)) && number <= end(highest_bits(integer));
}

void check_attribute(const Signature& signature, size_t index, Scalar value, DType var) {
  if (!is_integer(var) || is_in_range(value, var)) return;
  fail("{}: {} must be finite and within the range of {} ({} to {}), but is {}", signature.name,
       signature.attributes[index].name, name_of(var), format_element(lowest_bits(var), var),
       format_element(highest_bits(var), var), format_scalar(value));
}

/// Copies a graph's nodes into a builder, and gives the nodes of its outputs.
std::vector<NodeId> splice(Builder& builder, const FlatGraph& graph, std::span<const NodeId> inputs,
                           std::span<const NodeId> vars) {
  std::vector<NodeId> copies;
  for (Node node : graph.nodes) {
    if (node.op == Op::domain) internal_error("a library operator's DAG reads the call's shape");
    for (NodeId& arg : node.args) arg = copies[arg];
    copies.push_back(node.op == Op::input ? inputs[node.immediate]
                     : node.op == Op::var ? vars[node.immediate]
                                          : builder.add(node));
  }
  std::vector<NodeId> outputs;
  outputs.reserve(graph.outputs.size());
  for (const GraphOutput& output : graph.outputs) outputs.push_back(copies[output.value]);
  return outputs;
}

}  // namespace

Operator::Operator(const Signature& signature, GraphForDType graph_for)
    : signature_(signature),
      graph_for_(graph_for),
      kernel_(traced_kernel([=](std::span<const DType> inputs, std::span<const DType>) {
        return graph_for(shared_dtype(signature, inputs));
      })) {}

void Operator::convert_attributes(DType dtype, std::span<Scalar> attributes) const {
  // The kernel refuses a dtype that is not ours.
  if (!is_integer(dtype) || !takes_dtype(signature_, dtype)) return;
  const std::vector<GraphVar>& vars = graph_for_(dtype).flat().vars;
  for (size_t i = 0; i < vars.size(); ++i) {
    const DType var = vars[i].dtype;
    if (!is_integer(var)) continue;
    check_attribute(signature_, i, attributes[i], var);
    attributes[i] = to_scalar(convert(attributes[i], var, Round::TRUNC), var);
  }
}

std::vector<Tensor> Operator::call(List<Tensor> inputs, std::span<Scalar> attributes,
                                   const CallOptions& options) const {
  if (!inputs.empty()) convert_attributes(inputs[0].dtype(), attributes);
  return kernel_(inputs, attributes, options);
}

void Operator::call_into(List<Tensor> outputs, List<Tensor> inputs, std::span<Scalar> attributes,
                         const CallOptions& options) const {
  if (!inputs.empty()) convert_attributes(inputs[0].dtype(), attributes);
  kernel_.into(outputs, inputs, attributes, options);
}

std::vector<Value> Operator::trace(List<Value> inputs, List<Value> attributes) const {
  const auto tensor = std::ranges::find_if_not(inputs, ValueAccess::is_number);
  if (tensor == inputs.end()) {
    fail("{}: one of {} must be a tensor", signature_.name, comma_list(signature_.inputs));
  }
  Builder& builder = *ValueAccess::builder(*tensor);
  std::vector<DType> dtypes;
  for (const Value& input : inputs) {
    dtypes.push_back(ValueAccess::is_number(input) ? promoted_dtype({*tensor, input})
                                                   : input.dtype());
  }
  const DType dtype = shared_dtype(signature_, dtypes);

  // A narrow float is held in f32 until an output, so it takes the DAG of f32.
  const DType computed = compute_dtype(dtype);
  const FlatGraph& graph = graph_for_(computed).flat();
  std::vector<NodeId> input_nodes;
  for (const Value& input : inputs) input_nodes.push_back(operand_node(builder, input, computed));
  std::vector<NodeId> var_nodes;
  for (size_t i = 0; i < graph.vars.size(); ++i) {
    const DType var = graph.vars[i].dtype;
    if (ValueAccess::builder(attributes[i]) == nullptr) {
      check_attribute(signature_, i, ValueAccess::literal(attributes[i]), var);
    }
    var_nodes.push_back(builder.cast(ValueAccess::node(builder, attributes[i]), var,
                                     is_float(var) ? Round::RINT : Round::TRUNC));
  }

  std::vector<Value> outputs;
  for (const NodeId node : splice(builder, graph, input_nodes, var_nodes)) {
    const DType held = builder.dtype(node);
    outputs.push_back(ValueAccess::tensor(builder, node, held == computed ? dtype : held));
  }
  return outputs;
}

}  // namespace tiledag::detail
