// Bindings in, a Graph out.

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include <tiledag/base/fail.h>
#include <tiledag/dag/formulas/functions.h>
#include <tiledag/dag/formulas/value_access.h>
#include <tiledag/dag/ir/builder.h>
#include <tiledag/dag/ir/written_constant.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/shapes/view_shapes.h>
#include <tiledag/dag/types/binding.h>

namespace tiledag::detail {
namespace {

/// Each binding once, after its operands. A DAG may be far deeper than the call stack.
std::vector<const Binding*> bindings_in_order(std::span<const Binding* const> roots) {
  std::vector<const Binding*> order;
  std::unordered_map<const Binding*, size_t> operands_seen;
  for (const Binding* root : roots) {
    for (std::vector<const Binding*> path = {root}; !path.empty();) {
      const Binding* binding = path.back();
      const size_t next = operands_seen[binding]++;
      if (next < binding->operands.size()) {
        path.push_back(binding->operands[next]);
        continue;
      }
      if (next == binding->operands.size()) order.push_back(binding);
      path.pop_back();
    }
  }
  return order;
}

InputKind input_kind(BindingType type) {
  if (type.role == Role::packed) return InputKind::packed;
  return type.is_scalar() ? InputKind::scalar : InputKind::tensor;
}

std::string describe_placeholder(const Binding& binding) {
  const std::string_view kind = binding.type.role == Role::packed ? "packed "
                                : binding.node.form == Form::input && binding.type.is_scalar()
                                    ? "scalar "
                                    : "";
  return fmt::format("{}{}", kind, name_of(binding.type.dtype));
}

class BindingReader {
 public:
  BindingReader(std::string name, bool fast_math) : builder_(std::move(name)) {
    builder_.limit_growth();
    builder_.graph().common_shape = true;
    builder_.graph().fast_math = fast_math;
  }

  Graph run(std::span<const Binding* const> copy_outs) && {
    const std::vector<const Binding*> bindings = bindings_in_order(copy_outs);
    for (const Binding* input : placeholders(bindings, Form::input, "input", kMaxOperands)) {
      inputs_.push_back(input == nullptr
                            ? builder_.input(DType::f32, {}, InputKind::ignored)
                            : builder_.input(input->type.dtype, {}, input_kind(input->type)));
    }
    for (const Binding* var : placeholders(bindings, Form::var, "Var", kMaxVars)) {
      vars_.push_back(builder_.var(var == nullptr ? DType::f64 : var->type.dtype));
    }
    for (const Binding* binding : bindings) nodes_[binding] = read(*binding);

    // A view inside a node of the user's ends the common shape too.
    if (has_written_views(builder_.graph())) builder_.graph().common_shape = false;

    std::map<uint64_t, const Binding*> by_number;
    for (const Binding* copy_out : copy_outs)
      by_number[copy_out->operands[0]->immediate] = copy_out;
    for (const auto& [number, copy_out] : by_number) {
      builder_.output(nodes_[copy_out], {}, copy_out->operands[0]->type.role == Role::packed);
    }
    return Graph(std::move(builder_).finish());
  }

 private:
  /// By number, with null for a gap.
  std::vector<const Binding*> placeholders(const std::vector<const Binding*>& bindings, Form form,
                                           std::string_view kind, size_t limit) {
    std::vector<const Binding*> numbered;
    for (const Binding* binding : bindings) {
      if (binding->node.form != form) continue;
      if (binding->immediate >= limit) {
        fail("{}: there is no {} {}: they are numbered from 0 to {}", builder_.graph().name, kind,
             static_cast<int64_t>(binding->immediate), limit - 1);
      }
      numbered.resize(std::max<size_t>(numbered.size(), binding->immediate + 1));
      const Binding* other = std::exchange(numbered[binding->immediate], binding);
      if (other != nullptr && describe_placeholder(*other) != describe_placeholder(*binding)) {
        fail("{}: {} {} is declared both as {} and as {}", builder_.graph().name, kind,
             binding->immediate, describe_placeholder(*other), describe_placeholder(*binding));
      }
    }
    return numbered;
  }

  /// As C++ converts a number, but that a float saturates on its way to an integer.
  NodeId converted(NodeId scalar, DType to) {
    const Node node = builder_.node(scalar);
    if (node.op == Op::constant)
      return converted_constant(builder_, node.dtype, node.immediate, to);
    if (is_integer(node.dtype) && is_integer(to)) return builder_.wrap_cast(scalar, to);
    return builder_.cast(scalar, to, is_integer(to) ? Round::TRUNC : Round::RINT);
  }

  NodeId operand(const Binding& binding, size_t i) {
    const Binding* from = binding.operands[i];
    const NodeId node = nodes_[from];
    const bool keeps_dtype = binding.node.form == Form::hand_written &&
                             static_cast<int>(i) >= binding.node.typed_operands;
    if (keeps_dtype || !from->type.is_scalar() ||
        (binding.node.form == Form::own && from->type.is_mask())) {
      return node;
    }
    return converted(
        node, binding.node.form == Form::select && i == 0 ? DType::boolean : binding.working);
  }

  NodeId read(const Binding& binding) {
    const NodeSpec& node = binding.node;
    if (node.form == Form::copy_out) return operand(binding, 1);
    std::vector<NodeId> x(binding.operands.size());
    for (size_t i = 0; i < x.size(); ++i) x[i] = operand(binding, i);

    switch (node.form) {
      case Form::input: return inputs_[binding.immediate];
      case Form::var: return vars_[binding.immediate];
      case Form::constant:
        return converted(builder_.constant_bits(node.operand, binding.immediate),
                         binding.type.dtype);
      case Form::output:
      case Form::copy_out: return -1;
      case Form::copy_in:
      case Form::copy: return x[0];
      case Form::primitive:
      case Form::compare:
      case Form::select: return read_primitive(binding, x);
      case Form::formula:
      case Form::own: return read_formula(binding, x);
      case Form::convert: return read_conversion(node, x[0]);
      case Form::axpy:
        if (scale_comes_first(binding.operands[0]->type, binding.operands[2]->type)) {
          return builder_.apply(Op::fma, {x[2], x[0], x[1]});
        }
        [[fallthrough]];
      case Form::fused_mul_add: return builder_.apply(Op::fma, {x[1], x[2], x[0]});
      case Form::reduce: return reduction(node.op, x[0]);
      case Form::reduce_truth:
        return builder_.cast(reduction(node.op, builder_.cast(x[0], DType::boolean)), node.result);
      case Form::iota:
        return rounded_node(builder_, cast(iota(domain(), node.mode), node.result, Round::RINT));
      case Form::uniform:
        return rounded_node(builder_, uniform(domain(), value_of(builder_, x[0]),
                                              value_of(builder_, x[1]), node.result));
      case Form::view:
        builder_.graph().common_shape = false;
        return rounded_node(builder_, node.results_formula(values_of(x))[0]);
      case Form::hand_written:
        // Its operands have shapes of their own.
        builder_.graph().common_shape = false;
        results_[&binding] = node.results_formula(values_of(x));
        return result_of(binding, 0);
      case Form::result: return result_of(*binding.operands[0], node.mode);
    }
    internal_error("unknown form of binding");
  }

  NodeId read_primitive(const Binding& binding, const std::vector<NodeId>& operands) {
    const Op op = binding.node.op;
    if (op == Op::round && !is_float(binding.working)) return operands[0];
    // The bit operations take floats by their bits.
    const bool by_bits = primitive(op).type_rule == TypeRule::bitwise && is_float(binding.working);
    const DType word = integer_dtype(bits_of(binding.working), false);
    Args args;
    for (const NodeId node : operands)
      args.push_back(by_bits ? builder_.bitcast(node, word) : node);
    const NodeId result = builder_.apply(op, args, binding.node.mode);
    return by_bits ? builder_.bitcast(result, binding.working) : result;
  }

  std::vector<Value> values_of(const std::vector<NodeId>& operands) {
    std::vector<Value> values;
    values.reserve(operands.size());
    for (const NodeId node : operands) values.push_back(value_of(builder_, node));
    return values;
  }

  NodeId read_formula(const Binding& binding, const std::vector<NodeId>& operands) {
    return converted(ValueAccess::node(builder_, binding.node.formula(values_of(operands).data())),
                     binding.type.dtype);
  }

  NodeId result_of(const Binding& binding, int number) {
    return converted(ValueAccess::node(builder_, results_.at(&binding).at(number)),
                     binding.node.results[number]);
  }

  NodeId read_conversion(const NodeSpec& node, NodeId value) {
    if (node.operand == node.result) return value;
    return builder_.add({node.op, node.result, {value}, static_cast<uint8_t>(node.mode)});
  }

  NodeId reduction(Op op, NodeId value) {
    return builder_.apply(op, {value}, static_cast<int>(Reduced::call));
  }

  Value domain() { return value_of(builder_, builder_.apply(Op::domain, {})); }

  Builder builder_;
  std::vector<NodeId> inputs_;
  std::vector<NodeId> vars_;
  std::unordered_map<const Binding*, NodeId> nodes_;
  std::unordered_map<const Binding*, std::vector<Value>> results_;  ///< of hand-written nodes
};

}  // namespace

Graph graph_of_bindings(std::span<const Binding* const> copy_outs, std::string_view signature,
                        const GraphOptions& options) try {
  return BindingReader(named_after(signature, options).name, options.fast_math).run(copy_outs);
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

}  // namespace tiledag::detail
