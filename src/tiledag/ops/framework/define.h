#pragma once

// What the formulas of the library's operators share.

#include <cmath>
#include <limits>

#include <tiledag/base/fail.h>
#include <tiledag/dag/formulas/functions.h>
#include <tiledag/dag/formulas/value_access.h>
#include <tiledag/dag/ir/var_rules.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/types/dag.h>
#include <tiledag/ops/framework/operator.h>

namespace tiledag::detail {

/// Puts a DAG of one output into the formula that its operands are of. The operands are converted
/// to the DAG's types. A result of the dtype that `dtype` is computed in is shown as `dtype`.
Value splice(const Graph& dag, DType dtype, std::initializer_list<Value> inputs,
             std::initializer_list<Value> vars = {});

/// The dtype that a function of floats gives: integers and booleans become f32.
DType float_dtype(std::initializer_list<Value> operands);

/// As splice, for a DAG type of floats. A narrow float is held in f32 until an output, so it takes
/// the DAG of f32.
template <template <class...> class Dag>
Value float_dag(std::initializer_list<Value> inputs, std::initializer_list<Value> vars = {}) {
  const DType dtype = float_dtype(inputs);
  return splice(dtype == DType::f64 ? graph_of<Dag<double>>() : graph_of<Dag<float>>(), dtype,
                inputs, vars);
}

/// A value in the dtype that `dtype` is computed in, with no rounding to `dtype` itself.
Value computed_as(Builder& builder, const Value& value, DType dtype);
inline Value computed_as(const Value& value, DType dtype) {
  return computed_as(builder_of({value}), value, dtype);
}
/// The way back: a result that is rounded to `dtype` at an output or a cast, and not before.
Value shown_as(const Value& value, DType dtype);

/// The number, if it is written in the source, and so is known while the formula runs.
std::optional<double> known_number(const Value& value);

/// If `dtype` is an integer, the number must lie within its range. It may have a fraction.
void require_in_range(std::string_view parameter, const Value& number, DType dtype);

/// As require_in_range, for a number that is stored as it is. So a float dtype refuses a finite one
/// that it cannot hold too: -1e9 would be -inf in f16, of which a softmax makes NaN.
void require_storable(std::string_view parameter, const Value& number, DType dtype);

/// Likewise for a clamp's bound, which is stored only if it lies beyond the dtype's far end.
enum class ClampBound : uint8_t { lower, upper };
void require_storable(std::string_view parameter, const Value& number, DType dtype,
                      ClampBound bound);

/// The place of a String among those that the parameter takes.
size_t choice_of(std::string_view parameter, std::string_view given,
                 std::initializer_list<std::string_view> choices);

void require_dtype(std::string_view parameter, DType given, std::span<const DType> choices);

}  // namespace tiledag::detail
