#pragma once

// Runs the load slots, and lays their values out as the register tiles read them.
//
// What is packed is words: each one f32 or f64, or two bf16 that are adjacent along K. Past the
// end of K they are zero. Past the end of M or N they are anything, as no one reads those sums.

#include <tiledag/nodes/matmul/cpu/cpu_frame.h>

namespace tiledag::detail::gemm {

/// Steps along K by `lanes` words. `left` is null but in the last, short step, where it counts the
/// elements.
void for_each_depth_vector(const ProductFrame& frame, IrValue depth, int lanes,
                           const std::function<void(IrValue k, IrValue word, IrValue left)>& body);
IrValue words_along_depth(const ProductFrame& frame, const Line& line, IrValue k, int lanes,
                          IrValue left);
/// Lines along K for `count` columns of y from `first`. Those from `end` on repeat the last.
std::vector<Line> column_lines(const ProductFrame& frame, const Place& y, IrValue first, int count,
                               IrValue end);

/// Hands on vectors of `lanes` words, of `padded_rows` rows of x. Those from `rows` on repeat the
/// last.
void pack_x_rows(const ProductFrame& frame, const Place& x, IrValue rows, IrValue padded_rows,
                 IrValue depth, int lanes,
                 const std::function<void(IrValue row, IrValue word, IrValue words)>& store);

/// Panels of tile_rows rows. Each is [K][rows], or if x lies along K, [K / kDepthStep][rows]
/// [kDepthStep], so that neither layout needs a transposition. `readable` rows exist.
void pack_x_group(const ProductFrame& frame, const Place& x, IrValue rows, IrValue readable,
                  IrValue depth, IrValue panels);
/// Panels of [K][tile_columns], in y's buffer.
void pack_y_block(const ProductFrame& frame, const Place& y, IrValue columns, IrValue depth);

}  // namespace tiledag::detail::gemm
