#pragma once

// Transposes between a tensor and a buffer, in registers.

#include <tiledag/codegen/cpu/ir.h>

namespace tiledag::detail {

/// Contiguous runs of elements, `pitch` bytes apart.
struct Runs {
  IrValue first;
  IrValue pitch;
};

enum class Toward : uint8_t { buffer, tensor };

/// The tensor has a run for each column, and the buffer one for each row. Blocks of `block_rows`
/// and `block_columns` are transposed; both are powers of two, of at least 16 bytes.
struct Transpose {
  DType dtype;
  Runs tensor;
  Runs buffer;
  IrValue rows;
  IrValue columns;
  int block_rows;
  int block_columns;
  IrValue ahead;  ///< the bytes from the columns that are being transposed to those to prefetch
};
void transpose_blocks(const Ir& ir, const Transpose& transpose, Toward direction);

/// `count` short rows of `length`, which lie one after the other at `woven`, and a column at a time
/// in `planes`. `group` rows are moved at once.
struct Weave {
  DType dtype;
  IrValue woven;
  Runs planes;
  IrValue count;
  int length;
  int group;
};
/// With `has_one_plane`, every column is the first.
void weave(const Ir& ir, const Weave& rows, bool has_one_plane = false);
void unweave(const Ir& ir, const Weave& rows);

}  // namespace tiledag::detail
