#pragma once

#include <tiledag/dag/types/hand_written.h>

namespace tiledag::detail {

std::vector<Value> gumbel_softmax_of_dag(std::span<const Value> operands);

namespace vec {

/// Of x. Its results are y and the soft y. The call may give tau, hard, axis, seed and offset.
template <class T>
struct GumbelSoftmax {
  static constexpr NodeSpec kNode =
      hand_written_node<T>(gumbel_softmax_of_dag, 1, 1, {element_dtype<T>(), element_dtype<T>()});
};

}  // namespace vec
}  // namespace tiledag::detail
