#pragma once

// The pieces that the loops of CPU kernels are made of, for regions and nodes alike. Each emits
// code where the function that is being written now is. `name` labels a loop in the listing.

#include <functional>
#include <vector>

#include <tiledag/codegen/cpu/ir_int.h>

namespace tiledag::detail {

/// `count` places from `first` on.
struct Range {
  IrInt first;
  IrInt count;

  IrInt end() const { return first + count; }
};

// Loops. A body is emitted once, and with no loop if the count is known to be 1.

using LoopBody = std::function<void(IrInt)>;

/// 0, 1, ... below `count`. That must be at least 1, which saves the test before the first turn.
void count_to(const char* name, IrInt count, const LoopBody& body);
/// Each place of a range, which may be empty.
void for_each_in(const char* name, Range range, const LoopBody& body);
/// begin, begin + stride, ... below `end`, which may be never.
void for_range(const char* name, IrInt begin, IrInt end, IrInt stride, const LoopBody& body);
/// Cuts [0, extent) into blocks. 10 by 4 gives {0, 4}, {4, 4} and {8, 2}.
void for_each_block(const char* name, IrInt extent, IrInt block,
                    const std::function<void(Range)>& body);

// The two ways to cover a run with vectors, when `lanes` need not divide its length.

/// The last vector goes back over the one before it, so that one copy of the body serves all. 10 by
/// 4 gives `at` = 0, 4 and 6, which were `due` at 0, 4 and 8. The run must fill one vector, and it
/// must do no harm to visit a place twice; ir.first_lanes(due - at) are the repeated lanes.
void cover_overlapping(const char* name, IrInt length, int lanes,
                       const std::function<void(IrInt at, IrInt due)>& body);
/// Whole vectors, for which `left` is null, and then a second copy of the body for what is left, if
/// anything is. 10 by 4 gives (0, null), (4, null) and (8, 2). `lanes` is a power of two.
void cover_with_tail(const char* name, IrInt length, int lanes,
                     const std::function<void(IrInt at, IrValue left)>& body);

// From the number of a unit of work to its place.

/// Takes the fastest coordinate off a number, and leaves the number of the others. With an extent
/// of 4, it gives 3 for 11, and leaves 2.
IrInt take_remainder(IrInt& number, IrInt extent);

/// An axis that is cut into `count` blocks. The last has all that is left, be it more or less.
struct Blocks {
  IrInt extent;
  IrInt block;
  IrInt count;

  Range operator[](IrInt number) const;
};

/// Where one of `pieces` even shares of `total` begins. The shares of 10 in 3 begin at 0, 3 and 6.
inline IrInt start_of_piece(IrInt piece, IrInt pieces, IrInt total) {
  return piece * total / pieces;
}

// From a vector to a number.

using Vectors = std::vector<IrValue>;

/// Joins the upper half of the lanes with the lower, until so many are left. Several vectors go
/// together where a lane has several values, as a maximum and its place.
Vectors fold_lanes(Vectors vectors,
                   const std::function<Vectors(const Vectors& low, const Vectors& high)>& join,
                   int lanes = 1);
IrValue sum_of_lanes(IrValue vector, int lanes = 1);
/// Lane i of the result is the sum of the lanes of vector i. That takes fewer shuffles than to fold
/// each by itself.
IrValue sums_of_vectors(Vectors vectors);

}  // namespace tiledag::detail
