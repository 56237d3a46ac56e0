#pragma once

// What a shaped graph assumes of the Vars that its sizes came from. For x f32[100] and t = 7:
//
//   x[t : t + 2]    ->    the slice has 2 elements; its position is 7
//   x[:t]           ->    t is 7
//
// The first holds for any t up to 98. So a call with t = 8 can take the plan that was made for 7,
// with its position shifted by 1.

#include <array>
#include <span>
#include <vector>

#include <tiledag/dag/ir/flat_graph.h>
#include <tiledag/dag/shapes/dims.h>

namespace tiledag::detail {

struct Places {
  int64_t start;
  int64_t count;

  bool operator==(const Places&) const = default;
};

/// Of start:stop:stride by Python's rules: a negative place counts from the end, and one beyond an
/// end stops there.
Places places_of(int64_t extent, int64_t start, int64_t stop, int64_t stride);

class VarSizes {
 public:
  static constexpr size_t kMostPositions = kMaxRank;
  using Shifts = std::array<int64_t, kMostPositions>;
  /// The number of a size, or of a step towards one.
  using Term = NodeId;

  VarSet vars;  ///< those that sizes have come from

  /// A constant, a Var, or what `evaluate` takes, with earlier terms as its operands.
  Term add(const Node& node);
  void assume_value(Term term, int64_t value) { values_.emplace_back(term, value); }
  void assume_within(Term term, Term least, Term most) { bounds_.push_back({term, least, most}); }
  /// Assumes that a range has as many places as now. Gives its position, counted from 1; or 0, and
  /// assumes nothing, if there are too many.
  int add_position(Term start, Term stop, int64_t stride, int64_t extent, Places now);

  /// Whether all that was assumed holds for these bits of the Vars. If so, `shifts` has how far
  /// each position lies from the graph's, and every slice is within its tensor.
  bool hold_for(std::span<const uint64_t> values, Shifts& shifts) const;

 private:
  struct Position {
    Term start;
    Term stop;
    int64_t stride;
    int64_t extent;
    Places places;

    bool operator==(const Position&) const = default;
  };

  std::vector<Node> terms_;
  std::vector<std::pair<Term, int64_t>> values_;
  std::vector<std::array<Term, 3>> bounds_;
  std::vector<Position> positions_;
};

}  // namespace tiledag::detail
