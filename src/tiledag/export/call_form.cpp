#include <tiledag/export/call_form.h>

#include <algorithm>
#include <map>
#include <optional>

#include <tiledag/dag/fail.h>
#include <tiledag/dag/layout.h>
#include <tiledag/dag/node.h>
#include <tiledag/runtime/kernel_state.h>
#include <tiledag/runtime/planned_call.h>
#include <tiledag/tiling/node_analysis.h>

namespace tiledag::detail::exporting {
namespace {

// With one more, the bytes of a tensor that has them all would overflow. 2 is left for constants.
constexpr int64_t kProbeSizes[] = {3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47};
constexpr int64_t kStandInSize = 64;

struct InputAxis {
  size_t input;
  size_t axis;

  bool operator==(const InputAxis&) const = default;
};
using AxisGroup = std::vector<InputAxis>;

/// Finds the axes that must be equal, by asking shape inference what it refuses.
class SizeFinder {
 public:
  SizeFinder(const FlatGraph& graph, CallShapes example)
      : graph_(graph), example_(std::move(example)), small_(example_) {
    const bool reads_a_tensor =
        std::ranges::count(graph.inputs, InputKind::tensor, &GraphInput::kind) > 0;
    std::map<int64_t, int64_t> stand_ins = {{1, 1}};
    for (size_t input = 0; input < graph.inputs.size(); ++input) {
      const InputKind kind = graph.inputs[input].kind;
      if (kind == InputKind::scalar || (kind == InputKind::ignored && reads_a_tensor)) continue;
      for (size_t axis = 0; axis < small_.inputs[input].size(); ++axis) {
        int64_t& extent = small_.inputs[input][axis];
        extent = stand_ins.try_emplace(extent, kFirstStandIn + stand_ins.size()).first->second;
        axes_.push_back({input, axis});
      }
    }
  }

  std::vector<AxisGroup> groups() {
    // The trials below set other axes to 1, which a demand for equal shapes would always refuse.
    FlatGraph lenient = graph_;
    for (Node& node : lenient.nodes) {
      if (node.op == Op::check_shape) node.op = Op::sum_to;
    }
    // An extent of 1 that is broadcast against another stays 1.
    std::erase_if(axes_, [&](InputAxis axis) {
      return example_of(axis) == 1 && !accepts(graph_, with(small_, {axis}, 2));
    });
    std::vector<AxisGroup> groups;
    const bool has_node = std::ranges::count(graph_.nodes, Op::node, &Node::op) > 0;
    for (const InputAxis axis : axes_) {
      AxisGroup equals;
      std::ranges::copy_if(axes_, std::back_inserter(equals),
                           [&](InputAxis other) { return example_of(other) == example_of(axis); });
      if (has_node && example_of(axis) != 1) {
        const auto is_grouped = [&](InputAxis other) {
          return std::ranges::any_of(
              groups, [&](const AxisGroup& group) { return std::ranges::count(group, other) > 0; });
        };
        if (is_grouped(axis)) continue;
        std::erase_if(equals, is_grouped);
        groups.push_back(fewest_with_first(equals));
        continue;
      }
      const CallShapes alone = with(with(small_, equals, 1), {axis}, 2);
      AxisGroup* joined = nullptr;
      for (AxisGroup& group : groups) {
        if (group.empty() || example_of(group[0]) != example_of(axis) ||
            accepts(lenient, with(alone, group, 3)))
          continue;
        if (joined == nullptr) {
          joined = &group;
        } else {
          joined->insert(joined->end(), group.begin(), group.end());
          group.clear();
        }
      }
      (joined != nullptr ? *joined : groups.emplace_back()).push_back(axis);
    }
    std::erase_if(groups, [](const AxisGroup& group) { return group.empty(); });
    return groups;
  }

  int64_t example_of(InputAxis axis) const { return example_.inputs[axis.input][axis.axis]; }

  static CallShapes with(CallShapes call, const AxisGroup& axes, int64_t extent) {
    for (const InputAxis axis : axes) call.inputs[axis.input][axis.axis] = extent;
    return call;
  }

  static bool accepts(const FlatGraph& graph, const CallShapes& call) {
    try {
      infer_shapes(graph, call);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

 private:
  static constexpr int64_t kFirstStandIn = 4;

  /// The fewest of these axes, the first among them, that may have another extent than the rest.
  /// A node's axes need not broadcast, so this cannot be asked of two at a time.
  AxisGroup fewest_with_first(const AxisGroup& axes) const {
    constexpr int kMostTrials = 4096;
    int trials = 0;
    for (size_t count = 1; count < axes.size(); ++count) {
      std::vector<char> is_chosen(axes.size());
      std::fill_n(is_chosen.begin(), count, 1);
      do {
        if (++trials > kMostTrials) return axes;
        AxisGroup chosen;
        for (size_t i = 0; i < axes.size(); ++i) {
          if (is_chosen[i] != 0) chosen.push_back(axes[i]);
        }
        if (accepts(graph_, with(small_, chosen, 3))) return chosen;
      } while (std::prev_permutation(is_chosen.begin() + 1, is_chosen.end()));
    }
    return axes;
  }

  const FlatGraph& graph_;
  CallShapes example_;
  CallShapes small_;
  AxisGroup axes_;
};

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
  const PlannedCall planned = plan_call(kernel.state(), {.inputs = inputs, .options = options},
                                        backend_for("cpu", Device::cpu()));
  const FlatGraph& written = planned.graph.flat();
  for (const Node& node : written.nodes) {
    if (node.op == Op::node) target.check_node(written, *node_use(node).definition);
  }
  CallShapes example = {{}, options.axes, options.keepdim, {}, options.attributes};
  for (const TensorSpec& input : inputs) example.inputs.push_back(input.shape);

  // A packed mask is probed as the booleans that it holds.
  const ShapedGraph shaped = infer_shapes(written, example);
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

  SizeFinder finder(graph, example);
  std::vector<AxisGroup> groups = finder.groups();
  if (groups.size() > std::size(kProbeSizes))
    std::erase_if(groups, [&](const AxisGroup& group) { return finder.example_of(group[0]) == 1; });
  if (groups.size() > std::size(kProbeSizes)) {
    fail("{}: an exported function has at most {} sizes, but this one needs {}; merge some axes",
         graph.name, std::size(kProbeSizes), groups.size());
  }
  CallShapes probe = example;
  for (size_t i = 0; i < groups.size(); ++i)
    probe = SizeFinder::with(probe, groups[i], probe_size(i));

  CallForm form = {infer_shapes(graph, probe), {}, {}, {}};
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (graph.inputs[i].kind == InputKind::tensor) form.shaped.graph.inputs[i] = written.inputs[i];
  }
  for (const AxisGroup& group : groups) {
    const int64_t size = finder.example_of(group[0]);
    form.example.push_back(size > 1 ? size : groups.size() > 4 ? 2 : kStandInSize);
    form.least.push_back(SizeFinder::accepts(graph, SizeFinder::with(probe, group, 0)) ? 0 : 1);
  }
  add_tensors(form, inputs, probe, planned.outputs);
  return form;
}

int64_t probe_size(size_t size) { return kProbeSizes[size]; }

int size_number(int64_t extent) {
  if (extent == 1) return -1;
  const auto* found = std::ranges::find(kProbeSizes, extent);
  if (found == std::end(kProbeSizes)) internal_error("an extent is not one of the call's sizes");
  return static_cast<int>(found - kProbeSizes);
}

std::string product_text(int64_t probe) {
  std::string text;
  for (size_t size = 0; size < std::size(kProbeSizes) && probe != 0; ++size) {
    for (; probe % kProbeSizes[size] == 0; probe /= kProbeSizes[size])
      text += fmt::format("{}n[{}]", text.empty() ? "" : " * ", size);
  }
  if ((probe & (probe - 1)) != 0) internal_error("a number is not a product of the call's sizes");
  if (text.empty()) return std::to_string(probe);
  return probe == 1 ? text : fmt::format("{} * {}", text, probe);
}

int64_t product_value(int64_t probe, std::span<const int64_t> sizes) {
  int64_t value = 1;
  for (size_t size = 0; size < sizes.size() && probe != 0; ++size) {
    for (; probe % kProbeSizes[size] == 0; probe /= kProbeSizes[size])
      value = element_count({value, sizes[size]});
  }
  return element_count({value, probe});
}

}  // namespace tiledag::detail::exporting
