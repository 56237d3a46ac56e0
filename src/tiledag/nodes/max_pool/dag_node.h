#pragma once

// Max pooling in DAG types. The window's attributes are given by name with the call.

#include <cstdint>

#include <tiledag/dag/types/hand_written.h>

namespace tiledag::detail {

std::vector<Value> max_pool_in_dag(const Value& x, int spatial_rank, DType index_dtype);

template <class T, class Index, int kSpatialRank>
struct MaxPoolNode {
  static std::vector<Value> results(std::span<const Value> operands) {
    return max_pool_in_dag(operands[0], kSpatialRank, element_dtype<Index>());
  }
  static constexpr NodeSpec kNode = requiring(
      std::is_same_v<Index, int32_t> || std::is_same_v<Index, int64_t>, Problem::element_type,
      hand_written_node<T>(&results, 1, 1, {element_dtype<T>(), element_dtype<Index>()}));
};

namespace vec {

/// Of x. Its results are the maxima and their indices.
template <class T, class Index = int32_t>
struct MaxPool2d : MaxPoolNode<T, Index, 2> {};
template <class T, class Index = int32_t>
struct MaxPool3d : MaxPoolNode<T, Index, 3> {};

}  // namespace vec
}  // namespace tiledag::detail
