#include <tiledag/dag/shapes.h>

#include <algorithm>

#include <tiledag/dag/builder.h>
#include <tiledag/dag/fail.h>
#include <tiledag/dag/layout.h>

namespace tiledag::detail {
namespace {

bool takes_call_axes(const Node& node) {
  return primitive(node.op).mode_kind == ModeKind::reduced &&
         static_cast<Reduced>(node.mode) == Reduced::call;
}

/// Which values have the shape of the domain, and which that of a reduction's result.
struct Levels {
  std::vector<bool> full;
  std::vector<bool> reduced;
};

/// An input has the full shape if a reduction or a full value needs it, or if it has too many axes
/// for a result that has lost some. Any other may meet a result in its reduced shape, as a bias
/// does.
std::vector<bool> full_inputs(const FlatGraph& graph, const CallShapes& call,
                              const Levels& levels) {
  std::vector<bool> needed(graph.nodes.size());
  std::vector<bool> full(graph.inputs.size());
  size_t rank = 0;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (!needed[id] && !levels.full[id] && !is_reduction(node.op)) continue;
    for (const NodeId arg : node.args) needed[arg] = true;
    if (node.op != Op::input || graph.inputs[node.immediate].kind != InputKind::tensor) continue;
    full[node.immediate] = true;
    rank = std::max(rank, call.inputs[node.immediate].size());
  }
  for (size_t i = 0; i < full.size(); ++i) {
    const bool has_all_axes =
        !call.keepdim && call.inputs[i].size() >= rank && element_count(call.inputs[i]) != 1;
    const InputKind kind = graph.inputs[i].kind;
    if (kind == InputKind::packed || (kind == InputKind::tensor && has_all_axes)) full[i] = true;
  }
  return full;
}

/// For each node, whether it has the reduced shape: it follows a reduction, and nothing of the
/// full shape has joined it since.
std::vector<bool> reduced_nodes(const FlatGraph& graph, const CallShapes& call) {
  Levels levels = {std::vector<bool>(graph.nodes.size()), std::vector<bool>(graph.nodes.size())};
  for (std::vector<bool> before; before != levels.full;) {
    before = levels.full;
    const std::vector<bool> inputs = full_inputs(graph, call, levels);
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      const auto any_operand_is = [&](const std::vector<bool>& marked) {
        return std::ranges::any_of(node.args, [&](NodeId arg) { return marked[arg]; });
      };
      levels.reduced[id] = is_reduction(node.op);
      if (is_reduction(node.op) || node.op == Op::extent) continue;
      levels.full[id] = node.op == Op::domain || (node.op == Op::input && inputs[node.immediate]) ||
                        any_operand_is(levels.full);
      levels.reduced[id] = !levels.full[id] && any_operand_is(levels.reduced);
    }
  }
  return levels.reduced;
}

/// For each input, whether only values of the reduced shape use it.
std::vector<bool> reduced_inputs(const FlatGraph& graph, const std::vector<bool>& reduced) {
  std::vector<bool> at_full_shape(graph.nodes.size());
  for (const GraphOutput& output : graph.outputs) at_full_shape[output.value] = true;
  std::vector<bool> inputs(graph.inputs.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    if (graph[id].op == Op::input) inputs[graph[id].immediate] = !at_full_shape[id];
    if (!is_reduction(graph[id].op) && (reduced[id] || !at_full_shape[id])) continue;
    for (const NodeId arg : graph[id].args) at_full_shape[arg] = true;
  }
  return inputs;
}

std::string describe_mismatch(const Dims& a, const Dims& b) {
  for (size_t back = 1;; ++back) {
    const int64_t x = a[a.size() - back];
    const int64_t y = b[b.size() - back];
    if (x == y || x == 1 || y == 1) continue;
    const std::string axis = back == 1 ? "the last axis" : fmt::format("axis -{}", back);
    return fmt::format("{} is {} in one and {} in the other", axis, x, y);
  }
}

/// Sums and their like accumulate in this.
DType accumulator_dtype(DType dtype) {
  if (bits_of(dtype) >= 32) return dtype;
  return is_float(dtype) ? DType::f32 : DType::i32;
}

class ShapeInference {
 public:
  ShapeInference(const FlatGraph& graph, const CallShapes& call)
      : graph_(graph), call_(call), builder_(graph.name), reduced_(reduced_nodes(graph, call)) {
    builder_.graph().inputs = graph.inputs;
    builder_.graph().vars = graph.vars;
    builder_.graph().fast_math = graph.fast_math;
  }

  ShapedGraph run() && {
    if (!call_.axes.empty() && std::ranges::none_of(graph_.nodes, takes_call_axes)) {
      fail("{}: the axes {} were given, but no reduction takes them", graph_.name,
           to_string(call_.axes));
    }
    const bool needs_domain =
        graph_.common_shape || std::ranges::any_of(graph_.nodes, [&](const Node& node) {
          return node.op == Op::domain ||
                 (node.op == Op::input && graph_.inputs[node.immediate].kind == InputKind::packed);
        });
    if (needs_domain) domain_ = find_domain();

    for (NodeId id = 0; id < graph_.size(); ++id) shaped_.push_back(add_shaped(id));
    for (const GraphOutput& output : graph_.outputs) {
      const NodeId value = shaped_[output.value];
      builder_.output(reduced_[output.value] ? value : filled(value), output.name, output.packed);
    }
    return {std::move(builder_.graph()), std::move(shapes_)};
  }

 private:
  Dims find_domain() const {
    const std::vector<bool> reduced = reduced_inputs(graph_, reduced_);
    std::optional<Dims> domain;
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      if (graph_.inputs[i].kind != InputKind::tensor || reduced[i]) continue;
      domain = broadcast_shapes(domain.value_or(Dims()), call_.inputs[i]);
      for (size_t other = 0; !domain; ++other) {
        if (graph_.inputs[other].kind != InputKind::tensor || reduced[other]) continue;
        broadcast(call_.inputs[other], call_.inputs[i],
                  [&](int side) { return describe_input(side == 0 ? other : i); });
      }
    }
    if (domain) return *domain;

    const bool output_is_full = call_.output && !reduced_[graph_.outputs[0].value];
    if (output_is_full && !graph_.outputs[0].packed) return *call_.output;
    for (const InputKind kind : {InputKind::packed, InputKind::ignored}) {
      for (size_t i = 0; i < graph_.inputs.size(); ++i) {
        if (graph_.inputs[i].kind != kind) continue;
        return kind == InputKind::packed ? bits_in(call_.inputs[i]) : call_.inputs[i];
      }
    }
    return output_is_full ? bits_in(*call_.output) : Dims();
  }

  static Dims bits_in(const Dims& bytes) { return {byte_count(bytes, DType::u64)}; }

  std::string describe_input(size_t number) const {
    const GraphInput& input = graph_.inputs[number];
    return input.name + " " + describe_tensor(stored_dtype(input), call_.inputs[number]);
  }

  std::string describe_value(NodeId id) const {
    Node node = builder_.node(id);
    while (node.op == Op::cast || node.op == Op::wrap_cast) node = builder_.node(node.args[0]);
    if (node.op == Op::input) return describe_input(node.immediate);
    return fmt::format("the result of {}, {}", primitive(node.op).name,
                       describe_tensor(node.dtype, shapes_[id]));
  }

  template <class Describe>
  Dims broadcast(const Dims& a, const Dims& b, Describe describe) const {
    if (const std::optional<Dims> shape = broadcast_shapes(a, b)) return *shape;
    fail("{}: cannot broadcast {} with {}: {}", graph_.name, describe(0), describe(1),
         describe_mismatch(a, b));
  }

  Dims broadcast_operands(const Args& args) const {
    Dims shape;
    for (size_t i = 0; i < args.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        broadcast(shapes_[args[j]], shapes_[args[i]],
                  [&](int side) { return describe_value(args[side == 0 ? j : i]); });
      }
      shape = *broadcast_shapes(shape, shapes_[args[i]]);
    }
    return shape;
  }

  NodeId add(const Node& node, const Dims& shape) {
    element_count(shape);
    const NodeId id = builder_.add(node);
    if (static_cast<size_t>(id) == shapes_.size()) shapes_.push_back(shape);
    return id;
  }

  NodeId add_elementwise(const Node& node) { return add(node, broadcast_operands(node.args)); }

  /// The value, at the domain's shape if the graph asks for that.
  NodeId filled(NodeId value) {
    if (!graph_.common_shape || shapes_[value] == domain_) return value;
    const NodeId domain = add({Op::domain, DType::boolean}, domain_);
    return add_elementwise({Op::broadcast, builder_.dtype(value), {value, domain}});
  }

  NodeId add_shaped(NodeId id) {
    Node node = graph_[id];
    const bool sees_full_shape = !reduced_[id] || is_reduction(node.op);
    for (NodeId& arg : node.args) {
      arg = sees_full_shape && reduced_[arg] ? with_call_axes(shaped_[arg]) : shaped_[arg];
    }
    switch (primitive(node.op).shape_rule) {
      case ShapeRule::leaf: return add(node, leaf_shape(node));
      case ShapeRule::elementwise:
      case ShapeRule::broadcast: return add_elementwise(node);
      case ShapeRule::unsqueeze: return add_unsqueeze(node);
      case ShapeRule::reduce:
        if (!takes_call_axes(node)) check_has_elements(with_explicit_axes(node));
        return add_reduction(with_explicit_axes(node));
      case ShapeRule::extent: return add(with_explicit_axes(node), {});
      case ShapeRule::iota: return add(with_explicit_axes(node), Dims(shapes_[node.args[0]]));
    }
    internal_error("unknown shape rule");
  }

  Dims leaf_shape(const Node& node) const {
    if (node.op == Op::domain) return domain_;
    if (node.op != Op::input) return {};
    const Dims& given = call_.inputs[node.immediate];
    const InputKind kind = graph_.inputs[node.immediate].kind;
    if (kind == InputKind::tensor) return given;
    if (kind == InputKind::scalar) {
      if (element_count(given) == 1) return {};
      fail("{}: {} is a scalar input, so it must have one element", graph_.name,
           describe_input(node.immediate));
    }
    const int64_t bytes = ceil_div(element_count(domain_), 8);
    if (element_count(given) == bytes) return domain_;
    fail("{}: {} is a packed mask of the shape {}, so it must have {} bytes", graph_.name,
         describe_input(node.immediate), to_string(domain_), bytes);
  }

  Node with_explicit_axes(Node node) {
    AxisSet axes = {node.immediate};
    if (takes_call_axes(node)) {
      node.args[0] = filled(node.args[0]);
      node.mode = static_cast<uint8_t>(call_.keepdim ? Reduced::keep : Reduced::drop);
      axes = AxisSet::of(call_.axes, graph_.name);
      if (graph_.common_shape && !call_.keepdim)
        dropped_ = axes.resolve(domain_.size(), graph_.name);
    }
    node.immediate = axes.resolve(shapes_[node.args[0]].size(), graph_.name);
    return node;
  }

  /// Gives back the axes that the call's reductions dropped, to meet values of the full shape.
  NodeId with_call_axes(NodeId value) {
    if (dropped_ == 0) return value;
    const size_t rank = shapes_[value].size() + std::popcount(dropped_);
    if (rank < domain_.size()) return value;
    return add_unsqueeze({Op::unsqueeze,
                          builder_.dtype(value),
                          {value},
                          0,
                          uint64_t{dropped_} << (rank - domain_.size())});
  }

  NodeId add_unsqueeze(Node node) {
    if (node.immediate == 0) return node.args[0];
    const Dims operand = shapes_[node.args[0]];
    const size_t rank = operand.size() + std::popcount(node.immediate);
    Dims shape = filled_dims(rank, 1);
    const AxisMask inserted = AxisSet{node.immediate}.resolve(rank, graph_.name);
    for (size_t axis = 0, next = 0; axis < rank; ++axis) {
      if (!has_axis(inserted, axis)) shape[axis] = operand[next++];
    }
    node.immediate = inserted;
    return add(node, shape);
  }

  /// Ascend's reductions give the identity of no elements; the builder's amax and amin refuse.
  void check_has_elements(const Node& node) const {
    const bool picks_one = node.op == Op::reduce_max || node.op == Op::reduce_min;
    if (picks_one && node.dtype != DType::boolean &&
        count_along(shapes_[node.args[0]], node.immediate) == 0) {
      fail("{}: {} of no elements has no value, and a reduced axis of {} is empty", graph_.name,
           primitive(combiner_of(node.op)).name, describe_value(node.args[0]));
    }
  }

  NodeId add_reduction(Node node) {
    const Dims operand = shapes_[node.args[0]];
    Dims shape;
    for (size_t axis = 0; axis < operand.size(); ++axis) {
      if (!has_axis(node.immediate, axis)) {
        shape.push_back(operand[axis]);
      } else if (static_cast<Reduced>(node.mode) == Reduced::keep) {
        shape.push_back(1);
      }
    }
    const DType dtype = node.dtype;
    node.dtype = accumulator_dtype(dtype);
    if (node.dtype == dtype) return add(node, shape);

    // The wider type's identity saturates to the narrower's; but a sum or product wraps.
    const bool wraps =
        is_integer(dtype) && (node.op == Op::reduce_sum || node.op == Op::reduce_prod);
    node.args[0] = add_elementwise({Op::cast, node.dtype, node.args});
    NodeId result = add(node, shape);
    if (dtype == DType::boolean) result = add_elementwise({Op::cast, DType::u8, {result}});
    return add_elementwise({wraps ? Op::wrap_cast : Op::cast, dtype, {result}});
  }

  const FlatGraph& graph_;
  const CallShapes& call_;
  Builder builder_;
  std::vector<bool> reduced_;
  std::vector<NodeId> shaped_;  ///< what each of graph_'s nodes became
  std::vector<Dims> shapes_;
  Dims domain_;
  AxisMask dropped_ = 0;
};

}  // namespace

Dims ShapedGraph::stored_shape(const GraphOutput& output) const {
  const Dims& shape = shapes[output.value];
  return output.packed ? Dims{ceil_div(element_count(shape), 8)} : shape;
}

ShapedGraph infer_shapes(const FlatGraph& graph, const CallShapes& call) {
  return ShapeInference(graph, call).run();
}

}  // namespace tiledag::detail
