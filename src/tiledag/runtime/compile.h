#pragma once

// The two ways to make a Kernel of C++: from a DAG type, and from a function of Values.

#include <functional>
#include <iterator>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <tiledag/dag/formulas/value.h>
#include <tiledag/dag/ir/graph.h>
#include <tiledag/dag/types/dag.h>
#include <tiledag/runtime/kernel.h>

namespace tiledag {

/// The kernel of a DAG type, which is what graph_of takes. Code is generated on first use.
template <class Dag>
Kernel compile(const GraphOptions& options = {}) {
  return Kernel(graph_of<Dag>(options));
}

namespace detail {

using Formula = std::function<std::vector<Value>(const Value* parameters)>;

Kernel fuse_formula(Formula formula, size_t arity, const GraphOptions& options);

template <class Results>
std::vector<Value> as_values(const Results& results) {
  if constexpr (std::is_convertible_v<Results, Value>) {
    return {Value(results)};
  } else if constexpr (requires { std::begin(results); }) {
    return std::vector<Value>(std::begin(results), std::end(results));
  } else {
    return std::apply([](const auto&... each) { return std::vector<Value>{Value(each)...}; },
                      results);
  }
}

/// The least number of Values that a function can be called with; 0 if there is none.
template <class Function, class... Parameters>
constexpr size_t arity_of() {
  constexpr size_t kMostTried = 128;
  if constexpr (std::is_invocable_v<const Function&, const Value&, Parameters...>) {
    return 1 + sizeof...(Parameters);
  } else if constexpr (sizeof...(Parameters) < kMostTried) {
    return arity_of<Function, const Value&, Parameters...>();
  } else {
    return 0;
  }
}

template <class Function, size_t... kIndex>
Formula as_formula(Function function, std::index_sequence<kIndex...> /*parameters*/) {
  return [function = std::move(function)](const Value* parameters) {
    return as_values(function(parameters[kIndex]...));
  };
}

}  // namespace detail

/// The kernel of a function of Values, which returns a Value, or a tuple or a range of them. A
/// call's tensors are its first parameters, and the call's numbers are the rest. The function runs
/// once for each set of dtypes, at a call, so what it captures must live as long as the kernel.
template <class Function>
Kernel fuse(Function function, const GraphOptions& options = {}) {
  constexpr size_t kArity = detail::arity_of<Function>();
  static_assert(kArity > 0, "tiledag: fuse takes a function of one or more Values, not mutable");
  return detail::fuse_formula(
      detail::as_formula(std::move(function), std::make_index_sequence<kArity>()), kArity, options);
}

}  // namespace tiledag
