// With few rows, packing y would cost as much as multiplying by it. These two paths read it once,
// where it lies, in the order of its memory, which the processor foresees unaided.

#include <tiledag/nodes/matmul/cpu/packing.h>

namespace tiledag::detail::gemm {
namespace {

IrValue sums_at(const ProductFrame& frame, IrInt row, IrInt column) {
  return frame.ir.offset(frame.scratch(frame.params.sums_buffer),
                         row * frame.params.sums_pitch + column * frame.size);
}

IrValue packed_x_at(const ProductFrame& frame, IrInt row, IrInt word) {
  return frame.ir.offset(frame.scratch(frame.params.x_buffer),
                         row * frame.params.x_pitch + word * frame.size);
}

/// Calls `multiply` for each block of K, with x packed, to add to the sums of `rows` rows.
void for_each_packed_block(
    const ProductFrame& frame,
    const std::function<void(const DepthBlock&, IrInt rows, IrInt columns)>& multiply) {
  const Ir& ir = frame.ir;
  const int width = frame.schedule.turn_lanes();
  frame.for_each_unit([&](const Unit& unit) {
    const IrInt rows = round_up(unit.rows, frame.schedule.tile_rows);
    const IrInt columns = unit.columns.count;
    count_to("clear.row", rows, [&](IrInt row) {
      for_range("clear", 0, columns, width,
                [&](IrInt column) { ir.store(frame.zeros(width), sums_at(frame, row, column)); });
    });
    frame.for_each_depth_block(unit, [&](const DepthBlock& block) {
      pack_x_rows(frame, block.x, unit.rows, rows, block.depth,
                  [&](IrInt row, IrInt word, IrValue words) {
                    ir.store(words, packed_x_at(frame, row, word));
                  });
      multiply(block, rows, columns);
    });
    frame.finish(unit, frame.scratch(frame.params.sums_buffer), {0, unit.rows}, {0, columns});
  });
}

/// Adds `depth` rows of y, from row `k`, each times its column of x, to the sums of some columns.
void add_rows_of_y(const ProductFrame& frame, const SlotCursor& y, IrInt rows, IrInt k, int depth,
                   IrInt begin, IrInt end, bool is_whole) {
  const Ir& ir = frame.ir;
  const int width = is_whole ? frame.schedule.turn_lanes() : frame.schedule.lanes;
  std::vector<SlotCursor> lines;
  lines.reserve(depth);
  for (int i = 0; i < depth; ++i) lines.push_back(y.moved(kDepth, k + i).along(kSide));
  for_range("columns", begin, end, width, [&](IrInt column) {
    const Lanes lanes = {kSide, width, is_whole ? nullptr : end - column};
    Vectors ys(depth);
    for (int i = 0; i < depth; ++i) ys[i] = lines[i].moved(kSide, column).load_up_to(lanes);
    count_to("row", rows, [&](IrInt row) {
      IrValue address = sums_at(frame, row, column);
      const Ir::Variable sum = ir.variable(frame.load_words(address, width), "sum");
      for (int i = 0; i < depth; ++i) {
        IrValue x = frame.load_words(packed_x_at(frame, row, k + i), 1);
        frame.accumulate(sum, ir.splat(x, width), ys[i]);
      }
      ir.store(ir.get(sum), address);
    });
  });
}

/// The dot products of a few rows of x with a few columns of y.
void add_dot_tile(const ProductFrame& frame, IrInt depth, const std::vector<SlotCursor>& lines,
                  IrInt row, IrInt column) {
  const Ir& ir = frame.ir;
  const int lanes = frame.schedule.depth_lanes();
  const int rows = frame.schedule.tile_rows;
  const int columns = frame.schedule.tile_columns;
  std::vector<Ir::Variable> tile(rows * columns);
  for (Ir::Variable& sum : tile) sum = ir.variable(frame.zeros(lanes), "sum");

  for_each_depth_vector(frame, depth, lanes, [&](IrInt k, IrInt word, IrValue left) {
    Vectors xs(rows);
    for (int i = 0; i < rows; ++i)
      xs[i] = frame.load_words(packed_x_at(frame, row + i, word), lanes);
    for (int j = 0; j < columns; ++j) {
      IrValue y = words_along_depth(frame, lines[j], k, lanes, left);
      for (int i = 0; i < rows; ++i) frame.accumulate(tile[i * columns + j], xs[i], y);
    }
  });

  for (int i = 0; i < rows; ++i) {
    Vectors vectors(columns);
    for (int j = 0; j < columns; ++j) vectors[j] = ir.get(tile[i * columns + j]);
    IrValue address = sums_at(frame, row + i, column);
    ir.store(ir.add(frame.load_words(address, columns), sums_of_vectors(vectors)), address);
  }
}

}  // namespace

void emit_streamed(const ProductFrame& frame) {
  const int depth = frame.schedule.streamed_depth;
  for_each_packed_block(frame, [&](const DepthBlock& block, IrInt rows, IrInt columns) {
    const IrInt whole_depth = round_down(block.depth, depth);
    const IrInt whole_columns = round_down(columns, frame.schedule.turn_lanes());
    for_range("depth", 0, whole_depth, depth, [&](IrInt k) {
      add_rows_of_y(frame, block.y, rows, k, depth, 0, whole_columns, true);
    });
    // Then the right edge and the lower one. Each sum still takes its terms in order.
    const IrInt edge_depth = round_down(block.depth, kTurnDepth);
    const IrInt first = select(whole_columns == columns, whole_depth, 0);
    for_range("edge", first, edge_depth, kTurnDepth, [&](IrInt k) {
      const IrInt begin = select(k < whole_depth, whole_columns, 0);
      add_rows_of_y(frame, block.y, rows, k, kTurnDepth, begin, columns, false);
    });
    for_range("rest", edge_depth, block.depth, 1,
              [&](IrInt k) { add_rows_of_y(frame, block.y, rows, k, 1, 0, columns, false); });
  });
}

void emit_dots(const ProductFrame& frame) {
  const CpuProductSchedule& schedule = frame.schedule;
  for_each_packed_block(frame, [&](const DepthBlock& block, IrInt rows, IrInt columns) {
    for_range("columns", 0, columns, schedule.tile_columns, [&](IrInt column) {
      const std::vector<SlotCursor> lines =
          column_lines(block.y, column, schedule.tile_columns, columns);
      for_range("rows", 0, rows, schedule.tile_rows,
                [&](IrInt row) { add_dot_tile(frame, block.depth, lines, row, column); });
    });
  });
}

}  // namespace tiledag::detail::gemm
