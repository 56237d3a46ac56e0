#pragma once

// Gives an operator's definition the syntax of a function.

#include <array>
#include <cstddef>
#include <utility>

#include <tiledag/ops/operator.h>

namespace tiledag::detail {

template <class T, size_t>
using Repeat = T;

template <class Definition>
const Operator& operator_of() {
  static const Operator& op = *find_operator(Definition::kName);
  return op;
}

template <class Definition, class T, class... Given>
auto with_defaults(const Given&... given) {
  std::array<T, Definition::kAttributes.size()> values = {given...};
  for (size_t i = sizeof...(Given); i < values.size(); ++i) {
    values[i] = Definition::kAttributes[i].default_value;
  }
  return values;
}

template <size_t... kOutput, class T>
auto one_or_array(std::vector<T> outputs) {
  if constexpr (sizeof...(kOutput) == 1) {
    return std::move(outputs[0]);
  } else {
    return std::array{std::move(outputs[kOutput])...};
  }
}

/// The calls that give a certain number of attributes.
template <class Definition, class Outputs, class Inputs, class Attributes>
struct Overloads;

template <class Definition, size_t... kOutput, size_t... kInput, size_t... kAttribute>
struct Overloads<Definition, std::index_sequence<kOutput...>, std::index_sequence<kInput...>,
                 std::index_sequence<kAttribute...>> {
  auto operator()(const Repeat<Tensor, kInput>&... inputs, Repeat<Scalar, kAttribute>... attributes,
                  const CallOptions& options = {}) const {
    auto all = with_defaults<Definition, Scalar>(attributes...);
    return one_or_array<kOutput...>(operator_of<Definition>().call({inputs...}, all, options));
  }

  void into(const Repeat<Tensor, kOutput>&... outputs, const Repeat<Tensor, kInput>&... inputs,
            Repeat<Scalar, kAttribute>... attributes, const CallOptions& options = {}) const {
    auto all = with_defaults<Definition, Scalar>(attributes...);
    operator_of<Definition>().call_into({outputs...}, {inputs...}, all, options);
  }

  auto operator()(const Repeat<Value, kInput>&... inputs,
                  const Repeat<Value, kAttribute>&... attributes) const {
    return one_or_array<kOutput...>(operator_of<Definition>().trace(
        {inputs...}, with_defaults<Definition, Value>(attributes...)));
  }
};

template <class Definition, size_t kGiven>
using OverloadsWith = Overloads<Definition, std::make_index_sequence<Definition::kOutputs.size()>,
                                std::make_index_sequence<Definition::kInputs.size()>,
                                std::make_index_sequence<kGiven>>;

/// For `f`, an object of this type:
///   f(tensors..., attributes..., options)                  runs, and returns new outputs
///   f.into(outputs..., tensors..., attributes..., options) writes to the given ones
///   f(values..., attributes...)                            joins the formula that is being fused
/// The options, and attributes from the end, may be left out. Several results are a std::array.
///
/// A Definition has kName and kSummary, the std::arrays kInputs, kOutputs, kAttributes and kDTypes,
/// and the alias Dag<T> for each of those dtypes. threshold_grad_v2_d.h shows them all.
template <class Definition, class = std::make_index_sequence<Definition::kAttributes.size() + 1>>
struct Function;

template <class Definition, size_t... kGiven>
struct Function<Definition, std::index_sequence<kGiven...>> : OverloadsWith<Definition, kGiven>... {
  using OverloadsWith<Definition, kGiven>::operator()...;
  using OverloadsWith<Definition, kGiven>::into...;
};

template <size_t kCount>
using Names = std::array<std::string_view, kCount>;

}  // namespace tiledag::detail
