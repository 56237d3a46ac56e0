#include <tiledag/runtime/call/planned_call.h>

#include <algorithm>
#include <charconv>

#include <tiledag/base/fail.h>
#include <tiledag/dag/ir/flat_graph.h>
#include <tiledag/dag/ir/var_rules.h>
#include <tiledag/dag/passes/inline_formulas.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/runtime/call/kernel_state.h>
#include <tiledag/runtime/cpu/cpu_backend.h>
#include <tiledag/runtime/cuda/cuda_backend.h>
#include <tiledag/runtime/node_plan.h>
#include <tiledag/runtime/tensor/overlap.h>
#include <tiledag/tiling/fusion/node_analysis.h>

namespace tiledag::detail {
namespace {

std::string describe_operand(std::string_view name, const TensorSpec& spec) {
  return fmt::format("{} {}", name, describe_tensor(spec.dtype, spec.shape));
}

template <class Declared>
void check_count(const FlatGraph& graph, const std::vector<Declared>& declared, size_t given,
                 std::string_view what) {
  if (declared.size() == given) return;
  std::string names;
  for (const Declared& each : declared) names += (names.empty() ? " (" : ", ") + each.name;
  fail("{}: takes {} {}{}{}, but was given {}", graph.name, declared.size(), what,
       declared.size() == 1 ? "" : "s", names.empty() ? "" : names + ")", given);
}

void check_operand(const FlatGraph& graph, std::string_view name, const TensorSpec& spec,
                   DType dtype, bool packed) {
  // Ascend spells a bool tensor as bytes of 0 and 1.
  const bool is_bool_as_bytes = graph.common_shape && !packed && spec.dtype == DType::boolean &&
                                (dtype == DType::u8 || dtype == DType::i8);
  if (spec.dtype != dtype && !is_bool_as_bytes) {
    fail("{}: {} must be {}, but is {}", graph.name, name, name_of(dtype),
         describe_tensor(spec.dtype, spec.shape));
  }
  if (!packed || element_count(spec.shape) == 0) return;
  const Dims dense = row_major_strides(spec.shape);
  for (size_t axis = 0; axis < dense.size(); ++axis) {
    if (spec.shape[axis] == 1 || spec.strides[axis] == dense[axis]) continue;
    fail("{}: {} is a packed mask, so it must be contiguous, but has the strides {}", graph.name,
         describe_operand(name, spec), to_string(spec.strides));
  }
}

void check_device(const FlatGraph& graph, std::string_view name, const TensorSpec& spec,
                  Device device) {
  if (spec.device == device) return;
  fail(
      "{}: all tensors must be on one device, but {} is on {} and the first is on {}; move one "
      "with to()",
      graph.name, describe_operand(name, spec), to_string(spec.device), to_string(device));
}

void check_given_output(const FlatGraph& graph, const ShapedGraph& shaped,
                        const GraphOutput& output, const GivenOutput& given) {
  const TensorSpec& spec = given.spec;
  check_operand(graph, output.name, spec, stored_dtype(shaped.graph, output), output.packed);
  const std::string described = describe_operand(output.name, spec);
  if (const Dims shape = shaped.stored_shape(output); spec.shape != shape) {
    fail("{}: the output {} must have the result's shape, {}", graph.name, described,
         to_string(shape));
  }
  if (given.is_read_only) fail("{}: the output {} is read-only", graph.name, described);
  if (const Overlap found = find_self_overlap(spec.shape, spec.strides); found != Overlap::none) {
    fail("{}: the output {} with the strides {} {} itself; each element needs its own memory",
         graph.name, described, to_string(spec.strides),
         found == Overlap::some ? "overlaps" : "may overlap");
  }
}

// More than any address space holds. It leaves the planners room to multiply without a check.
constexpr int kMaxSizeBits = 48;

void check_sizes(const ShapedGraph& shaped) {
  for (NodeId id = 0; id < shaped.graph.size(); ++id) {
    if (element_count(shaped.shapes[id]) <= int64_t{1} << kMaxSizeBits) continue;
    fail("{}: {} is too large: a value has at most 2^{} elements", shaped.graph.name,
         describe_tensor(shaped.graph[id].dtype, shaped.shapes[id]), kMaxSizeBits);
  }
}

/// The strides to plan with. Those of an empty tensor, and of an axis of extent 1, may be anything,
/// and mean nothing.
Dims plannable_strides(const FlatGraph& graph, const TensorSpec& spec) {
  const auto [begin, end] = footprint(spec.shape, spec.strides, spec.dtype);
  if (end - begin > int64_t{size_of(spec.dtype)} << kMaxSizeBits) {
    fail("{}: {} with the strides {} is too large: a tensor spans at most 2^{} elements",
         graph.name, describe_tensor(spec.dtype, spec.shape), to_string(spec.strides),
         kMaxSizeBits);
  }
  if (begin == end) return row_major_strides(spec.shape);
  constexpr int64_t kMost = int64_t{1} << kMaxSizeBits;
  Dims strides = spec.strides;
  for (size_t axis = 0; axis < strides.size(); ++axis)
    strides[axis] = std::clamp(strides[axis], -kMost, kMost);
  return strides;
}

/// Dense, in the memory order of the first input that has all of that shape's elements.
Dims new_output_strides(const FlatGraph& graph, const Dims& shape,
                        const std::vector<TensorSpec>& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec& input = inputs[i];
    if (graph.inputs[i].kind != InputKind::tensor || input.shape.size() > shape.size()) continue;
    const size_t missing = shape.size() - input.shape.size();
    Dims strides = filled_dims(shape.size(), 0);
    bool is_full_size = true;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t extent = axis < missing ? 1 : input.shape[axis - missing];
      if (extent > 1) strides[axis] = input.strides[axis - missing];
      is_full_size = is_full_size && extent == shape[axis] && (extent <= 1 || strides[axis] != 0);
    }
    if (is_full_size) return dense_strides_like(shape, strides);
  }
  return row_major_strides(shape);
}

PlannedCall plan_rule_check(const FlatGraph& graph, const CallSpec& call, const Backend& backend) {
  GivenOutput word = {TensorSpec(DType::i64, {}, {}, device_of(call))};
  std::vector<GivenOutput> words = {word, word};
  words[1].spec.misalignment = sizeof(int64_t);
  return plan_call(Kernel(Graph(rule_check_graph(graph))).state(), {call.inputs, words}, backend);
}

void check_repeated_seeds(const FlatGraph& graph, size_t given) {
  if (given >= graph.vars.size()) return;
  const std::vector<bool> needed = needed_nodes(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op != Op::var || node.immediate < given || !needed[id]) continue;
    if (graph.vars[node.immediate].is_repeated)
      fail("{}: cannot repeat the forward call's noise; give both calls one seed", graph.name);
  }
}

}  // namespace

Device device_of(const CallSpec& call) {
  if (!call.inputs.empty()) return call.inputs[0].device;
  return call.outputs && !call.outputs->empty() ? call.outputs->front().spec.device : Device::cpu();
}

const Backend& backend_for(const Target& target, Device device) {
  const std::string_view name = target.name;
  if (name.empty()) return device.is_cuda() ? cuda_backend(device) : cpu_backend();
  if (name == "cpu") return cpu_backend();
  if (name.starts_with("cpu:")) return cpu_backend(name.substr(4));
  if (name.starts_with("sm_")) {
    int architecture = 0;
    const auto [end, error] =
        std::from_chars(name.data() + 3, name.data() + name.size(), architecture);
    if (error == std::errc() && end == name.data() + name.size())
      return offline_cuda_backend(architecture);
  }
  fail("unknown target '{}': a target is cpu, cpu:NAME, or sm_NN such as sm_90", name);
}

Graph checked_graph(const KernelState& kernel, const CallSpec& call) {
  if (call.inputs.size() > kMaxOperands) {
    fail("a kernel takes at most {} tensor operands, but was given {} inputs", kMaxOperands,
         call.inputs.size());
  }
  std::vector<DType> dtypes;
  std::vector<int> ranks;
  for (const TensorSpec& input : call.inputs) {
    dtypes.push_back(input.dtype);
    ranks.push_back(static_cast<int>(input.shape.size()));
  }
  Graph checked = kernel.graph_for(dtypes, call.vars.value_or(std::vector<DType>()), ranks);

  const FlatGraph& graph = checked.flat();
  check_count(graph, graph.inputs, call.inputs.size(), "input");
  if (call.vars && call.vars->size() != graph.vars.size()) {
    std::vector<GraphVar> needed = graph.vars;
    while (!needed.empty() && needed.back().is_seed) needed.pop_back();
    check_count(graph, needed, call.vars->size(), "Var");
  }
  if (call.outputs) check_count(graph, graph.outputs, call.outputs->size(), "output");
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const GraphInput& input = graph.inputs[i];
    check_device(graph, input.name, call.inputs[i], device_of(call));
    if (input.kind == InputKind::ignored) continue;
    check_operand(graph, input.name, call.inputs[i], stored_dtype(input),
                  input.kind == InputKind::packed);
  }
  return checked;
}

PlannedCall plan_call(const KernelState& kernel, const CallSpec& call, const Backend& backend) {
  PlannedCall planned = {checked_graph(kernel, call), {}, {}, {}, backend.name()};
  const FlatGraph& graph = planned.graph.flat();
  const Device device = device_of(call);

  CallShapes shapes = {{}, call.options.axes, call.options.keepdim, {}, call.options.attributes};
  std::vector<Dims> input_strides;
  std::vector<TensorLayout> inputs;
  for (const TensorSpec& input : call.inputs) {
    shapes.inputs.push_back(input.shape);
    input_strides.push_back(plannable_strides(graph, input));
    inputs.push_back({input_strides.back(), input.misalignment});
  }
  if (call.outputs) shapes.output = call.outputs->front().spec.shape;
  ShapedGraph shaped = infer_shapes(graph, shapes);
  check_sizes(shaped);
  if (call.vars) check_repeated_seeds(shaped.graph, call.vars->size());

  const std::vector<NodeId> nodes_before = last_nodes(shaped);
  const MemoryOrders orders(shaped, input_strides);
  std::vector<TensorLayout> outputs;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const GraphOutput& output = shaped.graph.outputs[i];
    if (call.outputs) {
      const GivenOutput& given = (*call.outputs)[i];
      check_device(graph, output.name, given.spec, device);
      check_given_output(graph, shaped, output, given);
      planned.outputs.push_back(given.spec);
    } else {
      const Dims shape = shaped.stored_shape(output);
      const bool follows_node = nodes_before[output.value] >= 0 && !output.packed;
      planned.outputs.emplace_back(stored_dtype(shaped.graph, output), shape,
                                   follows_node ? orders.strides_of(output.value)
                                                : new_output_strides(graph, shape, call.inputs),
                                   device);
    }
    const TensorSpec& spec = planned.outputs.back();
    outputs.push_back({plannable_strides(graph, spec), spec.misalignment,
                       call.outputs ? (*call.outputs)[i].aliases : 0});
  }
  // After the outputs' layouts are chosen, so that those are the same on every target.
  shaped = inline_formulas(std::move(shaped), [&](const NodeDefinition& node) {
    return backend.is_gpu() ? planners_of(node).cuda != nullptr : planners_of(node).cpu != nullptr;
  });
  check_sizes(shaped);

  const auto pieces_for = [&](const Region& region) { return backend.reduction_pieces(region); };
  planned.partition = partition(shaped, inputs, outputs, {pieces_for, backend.is_gpu()});
  if (!graph.rules.empty())
    planned.rule_check = std::make_unique<PlannedCall>(plan_rule_check(graph, call, backend));
  for (CallStep& step : planned.partition.steps) {
    std::visit([&](auto& work) { work.is_gated = planned.rule_check && backend.is_gpu(); }, step);
    planned.steps.push_back(std::visit([&](const auto& work) { return backend.plan(work); }, step));
  }
  return planned;
}

}  // namespace tiledag::detail
