#pragma once

// Which axes of the node's two operands and its result go together.
//
// A product z = x @ y and its two gradients are one sum over the same three tensors. They differ
// only in which of the three is the result, so one node serves them all, to any order.

#include <array>
#include <optional>
#include <utility>
#include <vector>

#include <tiledag/dag/ir/node.h>

namespace tiledag::detail::gemm {

/// Whose rules the shapes follow. Graph files hold these numbers.
enum class Rule : uint8_t {
  matmul,  ///< batch axes broadcast, and an operand of rank 1 is a row of x or a column of y
  linear,  ///< likewise, but y is transposed, and has no batch axes
  addmm,   ///< two matrices
};

/// The node's result. Its operands are then (x, y), (z, y) or (x, z). A third operand lends its
/// shape: for a gradient the result's, and otherwise that of a term that is added to z.
enum class Role : uint8_t { z, x, y };

struct Form {
  Rule rule = Rule::matmul;
  Role result = Role::z;

  /// Of the two operands and the result.
  std::array<Role, 3> roles() const {
    return {result == Role::x ? Role::z : Role::x, result == Role::y ? Role::z : Role::y, result};
  }
};

Form form_of(const NodeSite& site);

/// One loop of the sum.
struct Loop {
  int64_t extent = 1;
  /// The axis of each operand, and of the result, that it walks; -1 where that tensor stays put.
  std::array<int, 3> axes = {-1, -1, -1};
};

/// result[m, n] = sum over k of first[m, k] * second[k, n], in each of the outer loops. Those in
/// which the result stays put are summed too.
struct Contraction {
  std::vector<Loop> outer;
  Loop m;
  Loop n;
  Loop k;

  std::vector<Loop> loops() const {
    std::vector<Loop> all = outer;
    all.insert(all.end(), {m, k, n});
    return all;
  }
};

/// The axes of y along which it is summed, and along which it makes columns (-1 for a vector).
std::pair<int, int> axes_of_y(Rule rule, const Dims& y);
/// The shape of x @ y, if they fit together.
std::optional<Dims> product_shape(Rule rule, const Dims& x, const Dims& y);

/// The site's shapes must fit together.
Contraction contraction_of(const NodeSite& site);

}  // namespace tiledag::detail::gemm
