#include <tiledag/export/call_form.h>

#include <algorithm>

#include <tiledag/base/fail.h>
#include <tiledag/dag/ir/node_use.h>
#include <tiledag/dag/passes/inline_formulas.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/export/equal_axes.h>
#include <tiledag/runtime/call/kernel_state.h>
#include <tiledag/runtime/pipeline.h>
#include <tiledag/tiling/fusion/node_analysis.h>

namespace tiledag::detail::exporting {
namespace {

constexpr int64_t kStandInSize = 64;

TensorForm tensor_form(std::string name, const TensorSpec& example, const Dims& shape,
                       bool packed) {
  TensorForm form = {std::move(name), example.dtype, true, packed, shape, {}, {}, {}};
  const Dims& extents = packed ? shape : example.shape;
  form.example_strides = packed ? row_major_strides(shape) : example.strides;
  const Dims dense = dense_strides_like(filled_dims(shape.size(), 2), form.example_strides);
  for (size_t axis = 0; axis < shape.size(); ++axis) form.order.push_back(axis);
  std::ranges::sort(form.order, {}, [&](int64_t axis) { return dense[axis]; });

  form.spacing.assign(shape.size(), Spacing::dense);
  if (element_count(extents) == 0) return form;
  __int128_t next = 1;
  for (const int64_t axis : form.order) {
    const int64_t stride = form.example_strides[axis];
    if (extents[axis] == 1) continue;
    if (stride != next) form.spacing[axis] = stride == 0 ? Spacing::zero : Spacing::free;
    if (stride != 0) next = __int128_t{stride} * extents[axis];
  }
  return form;
}

/// The axes of more than one element, innermost first.
std::vector<int64_t> moving_order(const TensorForm& form) {
  std::vector<int64_t> order;
  std::ranges::copy_if(form.order, std::back_inserter(order),
                       [&](int64_t axis) { return form.shape[axis] != 1; });
  return order;
}

void add_tensors(CallForm& form, const SpecList& inputs, const CallShapes& probe,
                 const std::vector<TensorSpec>& outputs) {
  const FlatGraph& graph = form.graph();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const GraphInput& input = graph.inputs[i];
    const bool is_read = input.kind != InputKind::ignored;
    form.tensors.push_back(
        is_read
            ? tensor_form(input.name, inputs[i], probe.inputs[i], input.kind == InputKind::packed)
            : TensorForm{input.name, inputs[i].dtype, false, false, {}, {}, {}, {}});
  }
  const std::vector<NodeId> readers = reading_nodes(form.shaped);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const GraphOutput& output = graph.outputs[i];
    TensorForm tensor =
        tensor_form(output.name, outputs[i], form.shaped.shapes[output.value], output.packed);
    for (size_t input = 0; input < inputs.size(); ++input) {
      const TensorForm& other = form.tensors[input];
      if (other.is_read && readers[input] < 0 && other.dtype == tensor.dtype &&
          other.packed == tensor.packed && other.shape == tensor.shape &&
          moving_order(other) == moving_order(tensor))
        tensor.may_be |= uint64_t{1} << input;
    }
    form.tensors.push_back(std::move(tensor));
  }
}

}  // namespace

bool TensorForm::is_dense() const {
  return std::ranges::count(spacing, Spacing::dense) == std::ssize(spacing);
}

Dims TensorForm::probe_strides(bool keeps_spacing) const {
  Dims strides = filled_dims(shape.size(), 0);
  int64_t next = 1;
  for (const int64_t axis : order) {
    const Spacing kind = keeps_spacing || packed ? spacing[axis] : Spacing::free;
    if (shape[axis] == 1 || kind == Spacing::zero) continue;
    strides[axis] = kind == Spacing::dense ? next : next + 1;
    next = strides[axis] * shape[axis];
  }
  return strides;
}

CallForm call_form(const Kernel& kernel, const SpecList& inputs, const CallOptions& options,
                   const ExportTarget& target) {
  const CallSpec call = {.inputs = inputs, .options = options};
  const PlannedCall planned = plan_call(kernel.state(), call, backend_for("cpu", Device::cpu()));
  const FlatGraph& written = planned.graph.flat();
  CallShapes example = call.shapes(written);
  const auto exportable = [&](const FlatGraph& graph, const CallShapes& shapes) {
    return inline_formulas(infer_shapes(graph, shapes),
                           [&](const NodeDefinition& node) { return target.has_kernel(node); });
  };
  const ShapedGraph shaped = exportable(written, example);
  for (const Node& node : written.nodes) {
    if (primitive(node.op).shape_rule == ShapeRule::view)
      fail("{}: export takes no view, but this graph has a {}", written.name,
           primitive(node.op).name);
  }
  if (has_views(shaped.graph))
    fail("{}: export takes no view, but this graph has a reshape", written.name);
  for (const Node& node : shaped.graph.nodes) {
    if (node.op == Op::node) target.check_node(written, *node_use(node).definition);
  }

  // A packed mask is probed as the booleans that it holds.
  FlatGraph graph = without_extent_checks(written);
  for (NodeId id = 0; id < shaped.graph.size(); ++id) {
    const Node& node = shaped.graph[id];
    if (node.op != Op::input || graph.inputs[node.immediate].kind != InputKind::packed) continue;
    graph.inputs[node.immediate].kind = InputKind::tensor;
    example.inputs[node.immediate] = shaped.shapes[id];
  }
  for (GraphInput& unread : graph.inputs) {
    if (unread.kind == InputKind::packed) unread.kind = InputKind::ignored;
  }

  std::vector<AxisGroup> groups = equal_axes(graph, example);
  const auto example_of = [&](const AxisGroup& group) {
    return example.inputs[group[0].input][group[0].axis];
  };
  if (groups.size() > std::size(kProbeSizes))
    std::erase_if(groups, [&](const AxisGroup& group) { return example_of(group) == 1; });
  if (groups.size() > std::size(kProbeSizes)) {
    fail("{}: an exported function has at most {} sizes, but this one needs {}; merge some axes",
         graph.name, std::size(kProbeSizes), groups.size());
  }
  CallShapes probe = example;
  for (size_t i = 0; i < groups.size(); ++i) probe = with_extent(probe, groups[i], kProbeSizes[i]);

  CallForm form = {exportable(graph, probe), {}, {}, {}};
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (graph.inputs[i].kind == InputKind::tensor) form.shaped.graph.inputs[i] = written.inputs[i];
  }
  for (const AxisGroup& group : groups) {
    const int64_t size = example_of(group);
    form.example.push_back(size > 1 ? size : groups.size() > 4 ? 2 : kStandInSize);
    form.least.push_back(accepts(graph, with_extent(probe, group, 0)) ? 0 : 1);
  }
  for (const auto& [value, rule] : written.rules) {
    form.rules.push_back({rule, {}});
    if (written[value].op == Op::input) form.rules.back().input = written[value].immediate;
  }
  add_tensors(form, inputs, probe, planned.outputs);
  return form;
}

}  // namespace tiledag::detail::exporting
