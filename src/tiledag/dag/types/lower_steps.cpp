// Steps in, a Graph out.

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
#include <tiledag/dag/types/step.h>

namespace tiledag::detail {
namespace {

/// Each step once, after its operands. A DAG may be far deeper than the call stack.
std::vector<const Step*> steps_in_order(std::span<const Step* const> roots) {
  std::vector<const Step*> order;
  std::unordered_map<const Step*, size_t> operands_seen;
  for (const Step* root : roots) {
    for (std::vector<const Step*> path = {root}; !path.empty();) {
      const Step* step = path.back();
      const size_t next = operands_seen[step]++;
      if (next < step->operands.size()) {
        path.push_back(step->operands[next]);
        continue;
      }
      if (next == step->operands.size()) order.push_back(step);
      path.pop_back();
    }
  }
  return order;
}

InputKind input_kind(StepType type) {
  if (type.role == Role::packed) return InputKind::packed;
  return type.is_scalar() ? InputKind::scalar : InputKind::tensor;
}

std::string describe_placeholder(const Step& step) {
  const std::string_view kind = step.type.role == Role::packed                           ? "packed "
                                : step.node.form == Form::input && step.type.is_scalar() ? "scalar "
                                                                                         : "";
  return fmt::format("{}{}", kind, name_of(step.type.dtype));
}

class StepLowering {
 public:
  StepLowering(std::string name, bool fast_math) : builder_(std::move(name)) {
    builder_.limit_growth();
    builder_.graph().common_shape = true;
    builder_.graph().fast_math = fast_math;
  }

  Graph run(std::span<const Step* const> copy_outs) && {
    const std::vector<const Step*> steps = steps_in_order(copy_outs);
    for (const Step* input : placeholders(steps, Form::input, "input", kMaxOperands)) {
      inputs_.push_back(input == nullptr
                            ? builder_.input(DType::f32, {}, InputKind::ignored)
                            : builder_.input(input->type.dtype, {}, input_kind(input->type)));
    }
    for (const Step* var : placeholders(steps, Form::var, "Var", kMaxVars)) {
      vars_.push_back(builder_.var(var == nullptr ? DType::f64 : var->type.dtype));
    }
    for (const Step* step : steps) lowered_[step] = lower(*step);

    std::map<uint64_t, const Step*> by_number;
    for (const Step* copy_out : copy_outs) by_number[copy_out->operands[0]->immediate] = copy_out;
    for (const auto& [number, copy_out] : by_number) {
      builder_.output(lowered_[copy_out], {}, copy_out->operands[0]->type.role == Role::packed);
    }
    return Graph(std::move(builder_).finish());
  }

 private:
  /// By number, with null for a gap.
  std::vector<const Step*> placeholders(const std::vector<const Step*>& steps, Form form,
                                        std::string_view kind, size_t limit) {
    std::vector<const Step*> numbered;
    for (const Step* step : steps) {
      if (step->node.form != form) continue;
      if (step->immediate >= limit) {
        fail("{}: there is no {} {}: they are numbered from 0 to {}", builder_.graph().name, kind,
             static_cast<int64_t>(step->immediate), limit - 1);
      }
      numbered.resize(std::max<size_t>(numbered.size(), step->immediate + 1));
      const Step* other = std::exchange(numbered[step->immediate], step);
      if (other != nullptr && describe_placeholder(*other) != describe_placeholder(*step)) {
        fail("{}: {} {} is declared both as {} and as {}", builder_.graph().name, kind,
             step->immediate, describe_placeholder(*other), describe_placeholder(*step));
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

  NodeId operand(const Step& step, size_t i) {
    const Step* from = step.operands[i];
    const NodeId node = lowered_[from];
    const bool keeps_dtype =
        step.node.form == Form::hand_written && static_cast<int>(i) >= step.node.typed_operands;
    if (keeps_dtype || !from->type.is_scalar() ||
        (step.node.form == Form::own && from->type.is_mask())) {
      return node;
    }
    return converted(node,
                     step.node.form == Form::select && i == 0 ? DType::boolean : step.working);
  }

  NodeId lower(const Step& step) {
    const NodeSpec& node = step.node;
    if (node.form == Form::copy_out) return operand(step, 1);
    std::vector<NodeId> x(step.operands.size());
    for (size_t i = 0; i < x.size(); ++i) x[i] = operand(step, i);

    switch (node.form) {
      case Form::input: return inputs_[step.immediate];
      case Form::var: return vars_[step.immediate];
      case Form::constant:
        return converted(builder_.constant_bits(node.operand, step.immediate), step.type.dtype);
      case Form::output:
      case Form::copy_out: return -1;
      case Form::copy_in:
      case Form::copy: return x[0];
      case Form::primitive:
      case Form::compare:
      case Form::select: return lower_primitive(step, x);
      case Form::formula:
      case Form::own: return lower_formula(step, x);
      case Form::convert: return lower_conversion(node, x[0]);
      case Form::axpy:
        if (scale_comes_first(step.operands[0]->type, step.operands[2]->type)) {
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
      case Form::hand_written:
        // Its operands have shapes of their own.
        builder_.graph().common_shape = false;
        results_[&step] = node.results_formula(values_of(x));
        return result_of(step, 0);
      case Form::result: return result_of(*step.operands[0], node.mode);
    }
    internal_error("unknown form of step");
  }

  NodeId lower_primitive(const Step& step, const std::vector<NodeId>& operands) {
    const Op op = step.node.op;
    if (op == Op::round && !is_float(step.working)) return operands[0];
    // The bit operations take floats by their bits.
    const bool by_bits = primitive(op).type_rule == TypeRule::bitwise && is_float(step.working);
    const DType word = integer_dtype(bits_of(step.working), false);
    Args args;
    for (const NodeId node : operands)
      args.push_back(by_bits ? builder_.bitcast(node, word) : node);
    const NodeId result = builder_.apply(op, args, step.node.mode);
    return by_bits ? builder_.bitcast(result, step.working) : result;
  }

  std::vector<Value> values_of(const std::vector<NodeId>& operands) {
    std::vector<Value> values;
    values.reserve(operands.size());
    for (const NodeId node : operands) values.push_back(value_of(builder_, node));
    return values;
  }

  NodeId lower_formula(const Step& step, const std::vector<NodeId>& operands) {
    return converted(ValueAccess::node(builder_, step.node.formula(values_of(operands).data())),
                     step.type.dtype);
  }

  NodeId result_of(const Step& step, int number) {
    return converted(ValueAccess::node(builder_, results_.at(&step).at(number)),
                     step.node.results[number]);
  }

  NodeId lower_conversion(const NodeSpec& node, NodeId value) {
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
  std::unordered_map<const Step*, NodeId> lowered_;
  std::unordered_map<const Step*, std::vector<Value>> results_;  ///< of hand-written nodes
};

}  // namespace

Graph lower_steps(std::span<const Step* const> copy_outs, std::string_view signature,
                  const GraphOptions& options) try {
  return StepLowering(named_after(signature, options).name, options.fast_math).run(copy_outs);
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

}  // namespace tiledag::detail
