#pragma once

// Turns a definition into an Operator. Only the generated list includes this, so no user's file
// instantiates the library's DAG types.

#include <algorithm>

#include <tiledag/dag/fail.h>
#include <tiledag/dag/types/dag.h>
#include <tiledag/ops/function.h>

namespace tiledag::detail {

/// The graph, under the names of the signature.
Graph name_after(const Signature& signature, const Graph& graph);

template <class Definition>
inline constexpr Signature kSignatureOf = {Definition::kName,       Definition::kSummary,
                                           Definition::kInputs,     Definition::kOutputs,
                                           Definition::kAttributes, Definition::kDTypes};

template <class Definition>
const Graph& graph_for_dtype(DType dtype) {
  return dispatch(dtype, []<class T>() -> const Graph& {
    if constexpr (std::ranges::count(Definition::kDTypes, dtype_of<T>) != 0) {
      using OpDag = typename Definition::template Dag<T>::OpDag;
      // Never destroyed, like the library itself.
      static const Graph* const graph =
          new Graph(name_after(kSignatureOf<Definition>, graph_of<OpDag>()));
      return *graph;
    } else {
      internal_error("an operator was asked for a dtype that it does not list");
    }
  });
}

template <class Definition>
Operator define_operator(Function<Definition>) {
  return {kSignatureOf<Definition>, graph_for_dtype<Definition>};
}

}  // namespace tiledag::detail
