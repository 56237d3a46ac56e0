#pragma once

// Matrix products in DAG types. Each sums in f32 (f64 for double), and rounds once, to T.

#include <span>
#include <vector>

#include <tiledag/dag/types/hand_written.h>

namespace tiledag::detail {

std::vector<Value> addmm_formula(std::span<const Value> operands);
std::vector<Value> matmul_formula(std::span<const Value> operands);
std::vector<Value> linear_formula(std::span<const Value> operands);

namespace vec {

/// (input, x, y, beta, alpha) gives beta * input + alpha * (x @ y). beta and alpha are scalars.
template <class T>
struct Addmm {
  static constexpr NodeSpec kNode = hand_written_node<T>(addmm_formula, 5, 3, {dtype_of<T>});
};

/// (x, y) gives x @ y, with batch axes that broadcast.
template <class T>
struct Matmul {
  static constexpr NodeSpec kNode = hand_written_node<T>(matmul_formula, 2, 2, {dtype_of<T>});
};

/// (x, weight) gives x @ weight.T.
template <class T>
struct Linear {
  static constexpr NodeSpec kNode = hand_written_node<T>(linear_formula, 2, 2, {dtype_of<T>});
};

}  // namespace vec
}  // namespace tiledag::detail
