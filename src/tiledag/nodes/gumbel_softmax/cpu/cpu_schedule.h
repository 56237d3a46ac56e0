#pragma once

// On the CPU a tile of rows is moved into buffers, worked on there, and moved out. So one copy of
// the arithmetic serves every layout, and x, the noise and the results each move in the direction
// in which they are contiguous.

#include <string>

#include <tiledag/nodes/gumbel_softmax/formulas.h>

namespace tiledag::detail {
class Frame;
}

namespace tiledag::detail::gumbel {

/// How the vectors of a move lie in a tile.
enum class Direction : uint8_t {
  across,  ///< from row to row
  along,   ///< along each row
  flat,    ///< along rows that follow each other with no gap
  /// Through a few rows that interleave with no gap: as many as a step has, or fewer.
  through,
  through_fewer,
};

constexpr bool goes_from_row_to_row(Direction direction) {
  return direction != Direction::along && direction != Direction::flat;
}

struct Move {
  Direction direction = Direction::along;
  int lanes = 1;
};

/// Rows that do not fit the buffers are cut into pieces, and take three kernels.
enum class Pass : uint8_t { whole_rows, find_largest, sum_up, write };

/// The kernel's slots. The noise is last, if it is given.
enum SlotNumber : uint8_t { kXSlot, kStoreSlot, kTauSlot, kSeedSlot, kOffsetSlot, kNoiseSlot };

/// What a piece leaves in the workspace: for each of these fields, 8 bytes for each row of its
/// tile.
enum class Field : uint8_t { largest, peak, total, winner, count };

struct CpuRowSchedule {
  DType dtype = DType::f32;
  int row_axis = 0;  ///< the axes before it are outer ones, and the places of a row come next
  int lanes = 1;     ///< of a step of the arithmetic
  /// A buffer holds place after place, and so many rows interleave in a step. If that is fewer than
  /// the lanes, a step has several places, and a tile has no more rows.
  int rows_in_step = 1;
  Move x;
  Move noise;
  Move store;
  bool draws = true;
  bool draws_in_runs = true;  ///< the lanes of `noise` are neighbours in the stream
  bool is_hard = false;
  bool needs_winner = false;
  Weights weights = Weights::exact;
  Pass pass = Pass::whole_rows;

  int place_axis() const { return row_axis + 1; }
  bool needs_soft() const { return weights != Weights::only_for_winner; }
  bool is_across() const { return rows_in_step == lanes; }
};

/// The kernel's numbers are extentN and streamN for each axis N, and these:
///   width, tiles     the rows of a tile, and the tiles among a row's neighbours
///   buffer           the bytes of each of the three buffers
///   chunk, piece, pieces   the places that the buffers hold; those of a piece; the pieces of a row
void emit_rows(const Frame& frame, const CpuRowSchedule& schedule);

}  // namespace tiledag::detail::gumbel
