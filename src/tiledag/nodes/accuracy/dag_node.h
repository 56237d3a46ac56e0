#pragma once

#include <tiledag/dag/types/hand_written.h>

namespace tiledag::detail {

std::vector<Value> accuracy_of_dag(std::span<const Value> operands);

namespace vec {

/// Of scores and labels. Its results are ratio, correct and total. The call may give k and check.
template <class T>
struct Accuracy {
  static constexpr NodeSpec kNode =
      hand_written_node<T>(accuracy_of_dag, 2, 1, {element_dtype<T>(), DType::i32, DType::i32});
};

}  // namespace vec
}  // namespace tiledag::detail
