#pragma once

// One call of gumbel_softmax as rows, for the planners of both back ends.

#include <optional>

#include <tiledag/nodes/gumbel_softmax/formulas.h>
#include <tiledag/tiling/node_step.h>

namespace tiledag::detail::gumbel {

/// The slots have these axes: any outer ones, then the one from row to neighbouring row, and last
/// the one that the softmax is taken along.
struct Rows {
  explicit Rows(const NodeStep& step);

  int row_axis() const { return static_cast<int>(x.rank()) - 2; }
  int place_axis() const { return static_cast<int>(x.rank()) - 1; }
  int64_t neighbours() const { return x.shape[row_axis()]; }
  int64_t length() const { return x.shape[place_axis()]; }
  /// The product of the outer extents.
  int64_t batches() const;
  /// Whether the elements of a row are closer in a slot's largest tensor than those of neighbours.
  bool lies_along_rows(const Slot& slot) const;

  Slot x;
  std::optional<Slot> noise;  ///< none where it is drawn
  Slot store;
  Dims stream_strides;  ///< the numbers of the random stream between elements
  DType dtype;
  bool is_hard;
  bool needs_winner;
  bool needs_soft;
  Weights weights;
};

}  // namespace tiledag::detail::gumbel
