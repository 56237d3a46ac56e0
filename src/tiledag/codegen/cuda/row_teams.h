#pragma once

// How the threads of a node's kernel share rows that must each be reduced. row_teams.cuh is the
// device's side. A team of threads has one row, with vectors along it, or else as many neighbouring
// rows as a vector has lanes.

#include <cstdint>
#include <initializer_list>
#include <string>

#include <tiledag/codegen/cuda/node_source.h>

namespace tiledag::detail::gpu {

struct RowTeams {
  /// The slots' last two axes go from row to row, and along a row. Null ones are passed over.
  RowTeams(bool is_along, std::initializer_list<const Slot*> slots);

  /// Sizes the teams for about `turns` vectors in each thread, with blocks of at most
  /// `most_threads`.
  void share(int turns, int most_threads);
  uint32_t threads() const;
  /// The places that a team covers in one turn.
  int64_t span() const { return is_along ? team * vector : team; }
  int64_t teams_among_neighbours() const;
  int64_t blocks_for(int64_t teams) const;

  /// Adds the constants, the header and the params `length` and `neighbours`.
  void declare_in(CudaNodeSource& source) const;
  std::string describe() const;

  bool is_along;
  int row_axis;
  int64_t neighbours;
  int64_t length;
  int vector;
  int team = 1;
  int abreast = 1;  ///< the teams whose members interleave, so that a warp reads whole lines
};

}  // namespace tiledag::detail::gpu
