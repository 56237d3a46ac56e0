#pragma once

// Rounding f32 to bf16 adds to its low half, which could turn a NaN into a number. That cannot
// happen to a short NaN, whose low half is zero, so its rounding needs no test for NaN.

#include <optional>
#include <vector>

#include <tiledag/dag/math/expr.h>

namespace tiledag::detail::numerics {

/// Follows the nodes of one lowered graph, for a machine on which a NaN result is the default one
/// or has an operand's payload.
class ShortNans {
 public:
  /// Rounds by RINT, where that needs no test for NaN.
  std::optional<Expr> to_bf16(Expr x);
  /// Rounds a number of the call to f32, and shortens its NaN, which costs nothing for each
  /// element.
  std::optional<Expr> number_to_f32(Expr x);

 private:
  void catch_up(Expr x);
  /// Whether the 32 bits of a node never spell a NaN that is not short.
  bool follows(const FlatGraph& graph, const Node& node) const;

  std::vector<bool> holds_;
  std::vector<bool> is_number_;
};

}  // namespace tiledag::detail::numerics
