// How the operands of a formula come to share one dtype.

#include <algorithm>

#include <tiledag/dag/element.h>
#include <tiledag/dag/fail.h>
#include <tiledag/dag/value_access.h>

namespace tiledag::detail {
namespace {

int category_of(DType dtype) { return is_float(dtype) ? 2 : is_integer(dtype) ? 1 : 0; }

/// The narrowest dtype of the higher category that holds both, as far as there is one.
std::optional<DType> common_dtype(DType a, DType b) {
  if (category_of(a) != category_of(b)) return category_of(a) > category_of(b) ? a : b;
  if (holds_all(a, b)) return a;
  if (holds_all(b, a)) return b;
  std::optional<DType> best;
  for (const DTypeInfo& row : kDTypes) {
    if (category_of(row.dtype) == category_of(a) && holds_all(row.dtype, a) &&
        holds_all(row.dtype, b) && (!best || row.size < size_of(*best))) {
      best = row.dtype;
    }
  }
  return best;
}

}  // namespace

Value ValueAccess::tensor(Builder& builder, NodeId node, DType shown) {
  Value value = number(builder, node);
  value.dtype_ = shown;
  value.is_number_ = false;
  return value;
}

Value ValueAccess::number(Builder& builder, NodeId node) {
  Value value;
  value.builder_ = &builder;
  value.node_ = node;
  value.dtype_ = builder.dtype(node);
  return value;
}

NodeId ValueAccess::node(Builder& builder, const Value& value) {
  if (value.builder_ == nullptr) return builder.constant_bits(value.dtype_, value.number_.bits());
  if (value.builder_ != &builder || value.node_ >= builder.graph().size()) {
    fail("{}: a Value of another function was used; pass it as an argument instead",
         builder.graph().name);
  }
  return value.node_;
}

NodeId rounded_node(Builder& builder, const Value& value) {
  return builder.cast(ValueAccess::node(builder, value), value.dtype());
}

Builder& builder_of(std::initializer_list<Value> operands) {
  for (const Value& operand : operands) {
    if (Builder* builder = ValueAccess::builder(operand)) return *builder;
  }
  fail("a formula on Values needs an operand that is not a plain number");
}

DType promoted_dtype(std::initializer_list<Value> operands) {
  std::optional<DType> tensors;
  std::optional<DType> numbers;
  for (const Value& operand : operands) {
    const DType dtype = operand.dtype();
    if (ValueAccess::is_number(operand)) {
      numbers = common_dtype(numbers.value_or(dtype), dtype).value_or(DType::i64);
    } else if (const auto common = common_dtype(tensors.value_or(dtype), dtype)) {
      tensors = common;
    } else {
      fail("{}: no integer dtype holds both {} and {}; cast one of them",
           builder_of(operands).graph().name, name_of(*tensors), name_of(dtype));
    }
  }
  if (!tensors) return numbers.value_or(DType::boolean);
  if (!numbers || category_of(*numbers) <= category_of(*tensors)) return *tensors;
  return is_float(*numbers) ? DType::f32 : DType::i64;
}

NodeId operand_node(Builder& builder, const Value& value, DType dtype) {
  const bool is_literal = ValueAccess::builder(value) == nullptr;
  const bool wraps = is_integer(dtype) && is_integer(value.dtype());
  if (is_literal) {
    const uint64_t bits = ValueAccess::literal(value).bits();
    return builder.constant_bits(
        dtype, wraps ? bits & all_ones(dtype) : convert(bits, value.dtype(), dtype));
  }
  const NodeId node = ValueAccess::node(builder, value);
  return wraps ? builder.wrap_cast(node, dtype) : builder.cast(node, dtype);
}

}  // namespace tiledag::detail
