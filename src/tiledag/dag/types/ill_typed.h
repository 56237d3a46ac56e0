#pragma once

// The compile errors of the DAG language. The compiler prints IllTyped's arguments, which are the
// node and what its operands are, and then the one assertion that fails.

#include <type_traits>

#include <tiledag/dag/types/binding.h>

namespace tiledag::detail {

template <DType kDType>
struct TensorOf;
template <DType kDType>
struct ScalarOf;
struct Mask;
struct NoValue;

template <Role kRole, DType kDType>
using OperandShown = std::conditional_t<
    kRole == Role::invalid || kRole == Role::stored, NoValue,
    std::conditional_t<BindingType{kRole}.is_scalar(), ScalarOf<kDType>,
                       std::conditional_t<kDType == DType::boolean, Mask, TensorOf<kDType>>>>;

template <Problem kProblem, class Node, class... Operands>
struct IllTyped {
  static_assert(kProblem != Problem::not_a_node,
                "tiledag: Bind starts with a node: one of Vec, or a struct that has "
                "static Value apply(Value x)");
  static_assert(
      kProblem != Problem::device_code,
      "tiledag: this node is Ascend device code, which cannot run here. Give it a formula: "
      "static tiledag::Value apply(tiledag::Value x) { return x / (1 + abs(x)); }");
  static_assert(kProblem != Problem::element_type,
                "tiledag: this node is not defined for these element types");
  static_assert(kProblem != Problem::mode,
                "tiledag: this node has no such mode. Cast and Truncate have 0 to 6, Compare has "
                "0 to 5, and Select has 1 and 2");
  static_assert(kProblem != Problem::operand_count,
                "tiledag: this node was given the wrong number of operands");
  static_assert(kProblem != Problem::not_an_operand,
                "tiledag: an operand of this node is not a value: a Bind other than CopyOut, or an "
                "input, Var or constant of an element type");
  static_assert(kProblem != Problem::operand_type,
                "tiledag: a tensor operand does not have this node's type. Convert it with Cast");
  static_assert(kProblem != Problem::mask_as_data,
                "tiledag: this node takes data, and was given a mask. Select between 1 and 0");
  static_assert(kProblem != Problem::data_as_mask,
                "tiledag: this node takes a mask, and was given data. Make a mask with Compare, or "
                "read a packed one through a uint1_t placeholder");
  static_assert(kProblem != Problem::not_an_input,
                "tiledag: this node takes an input placeholder, such as Placeholder::In0<T>");
  static_assert(
      kProblem != Problem::not_an_output,
      "tiledag: this node first takes an output placeholder, such as Placeholder::Out0<T>");
  static_assert(kProblem != Problem::no_scalar,
                "tiledag: the first or the last operand of this node must be a scalar");
  static_assert(kProblem != Problem::not_a_copy_out,
                "tiledag: DAGSch takes Elems<...> of one or more Binds of Vec::CopyOut");
  static_assert(kProblem != Problem::output_numbers,
                "tiledag: the outputs must be numbered from 0 without a gap, and each stored once");
  static_assert(kProblem != Problem::no_such_result,
                "tiledag: Get takes the number of a result, and the Bind of a node that has it");
  static_assert(kProblem != Problem::view_of_scalar,
                "tiledag: this view takes a tensor, and was given a scalar, which has no axes");
  static_assert(kProblem != Problem::view_axis,
                "tiledag: this view has an axis that no tensor has. Axes are from -16 to 15");
  static_assert(kProblem != Problem::view_size,
                "tiledag: this view has a size that no tensor suits. A slice's step is not 0, and "
                "a window's is 1 or more. No length or size is negative, but for one -1 of a "
                "Reshape and the widths of a Pad");
};

/// The first of the types that is not void.
template <class... Faults>
struct FirstFault {
  using Type = void;
};
template <class Fault, class... Others>
struct FirstFault<Fault, Others...> {
  using Type = Fault;
};
template <class... Others>
struct FirstFault<void, Others...> : FirstFault<Others...> {};

}  // namespace tiledag::detail
