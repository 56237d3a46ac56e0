// With few rows, packing y would cost as much as multiplying by it. These two paths read it once,
// where it lies, in the order of its memory, which the processor foresees unaided.

#include <tiledag/nodes/matmul/cpu/cpu_frame.h>
#include <tiledag/nodes/matmul/cpu/cpu_packing.h>

namespace tiledag::detail::gemm {
namespace {

IrValue sums_at(const ProductFrame& frame, IrValue row, IrValue column) {
  const Ir& ir = frame.ir;
  return ir.offset(frame.buffer(Word::sums_buffer),
                   ir.add(ir.mul(row, frame.word(Word::sums_pitch)),
                          ir.mul(column, size_of(frame.schedule.dtype))));
}

IrValue packed_x_at(const ProductFrame& frame, IrValue row, IrValue word) {
  const Ir& ir = frame.ir;
  return ir.offset(
      frame.buffer(Word::x_buffer),
      ir.add(ir.mul(row, frame.word(Word::x_pitch)), ir.mul(word, size_of(frame.schedule.dtype))));
}

/// Calls `multiply` for each step, with x packed, to add to the sums of `rows` rows.
void for_each_packed_step(
    const ProductFrame& frame,
    const std::function<void(const Unit&, const DepthBlock&, IrValue rows)>& multiply) {
  const Ir& ir = frame.ir;
  const CpuProductSchedule& schedule = frame.schedule;
  const int width = schedule.step_lanes();
  frame.for_each_unit([&](const Unit& unit) {
    IrValue rows =
        ir.mul(frame.ceil_div(unit.rows, ir.i64(schedule.tile_rows)), schedule.tile_rows);
    count_to("clear.row", rows, [&](IrValue row) {
      frame.for_range("clear", ir.i64(0), unit.columns, width, [&](IrValue column) {
        ir.store(frame.zeros(width), sums_at(frame, row, column));
      });
    });
    frame.for_each_step(unit, [&](const DepthBlock& step) {
      pack_x_rows(frame, step.x, unit.rows, rows, step.depth, schedule.depth_lanes(),
                  [&](IrValue row, IrValue word, IrValue words) {
                    ir.store(words, packed_x_at(frame, row, word));
                  });
      multiply(unit, step, rows);
    });
    frame.finish(unit, frame.buffer(Word::sums_buffer), ir.i64(0), unit.rows, ir.i64(0),
                 unit.columns);
  });
}

/// Adds `depth` rows of y, from row `k`, each times its column of x, to the sums of some columns.
void add_rows_of_y(const ProductFrame& frame, const DepthBlock& step, IrValue rows, IrValue k,
                   int depth, IrValue begin, IrValue end, bool is_whole) {
  const Ir& ir = frame.ir;
  const int width = is_whole ? frame.schedule.step_lanes() : frame.schedule.lanes;
  std::vector<Line> lines;
  lines.reserve(depth);
  for (int i = 0; i < depth; ++i) {
    lines.push_back(step.y.moved(Axis::k, ir.add(k, ir.i64(i))).line(Axis::n));
  }
  frame.for_range("columns", begin, end, width, [&](IrValue column) {
    std::vector<IrValue> ys;
    ys.reserve(depth);
    for (int i = 0; i < depth; ++i) {
      ys.push_back(lines[i].load(column, width, is_whole ? nullptr : ir.sub(end, column)));
    }
    count_to("row", rows, [&](IrValue row) {
      IrValue address = sums_at(frame, row, column);
      const Ir::Variable sum = ir.variable(frame.load_words(address, width), "sum");
      for (int i = 0; i < depth; ++i) {
        IrValue x = frame.load_words(packed_x_at(frame, row, ir.add(k, ir.i64(i))), 1);
        frame.accumulate(sum, ir.splat(x, width), ys[i]);
      }
      ir.store(ir.get(sum), address);
    });
  });
}

/// Lane i of the result is the total of the lanes of vector i.
IrValue lane_totals(const Ir& ir, std::vector<IrValue> vectors) {
  const auto count = static_cast<int>(vectors.size());
  for (IrValue& vector : vectors) {
    for (int half = Ir::lanes_of(vector) / 2; half >= count; half /= 2)
      vector = ir.binary(LLVMFAdd, ir.subvector(vector, 0, half), ir.subvector(vector, half, half));
  }
  IrValue all = ir.concatenate(vectors);
  for (int half = Ir::lanes_of(all) / 2; half >= count; half /= 2) {
    all = ir.binary(LLVMFAdd, ir.shuffle(all, nullptr, half, [](int i) { return 2 * i; }),
                    ir.shuffle(all, nullptr, half, [](int i) { return 2 * i + 1; }));
  }
  return all;
}

/// The dot products of a few rows of x with a few columns of y.
void add_dot_tile(const ProductFrame& frame, const DepthBlock& step, const std::vector<Line>& lines,
                  IrValue row, IrValue column) {
  const Ir& ir = frame.ir;
  const CpuProductSchedule& schedule = frame.schedule;
  const int lanes = schedule.depth_lanes();
  const int columns = schedule.tile_columns;
  std::vector<Ir::Variable> tile(schedule.tile_rows * columns);
  for (Ir::Variable& sum : tile) sum = ir.variable(frame.zeros(lanes), "sum");

  for_each_depth_vector(frame, step.depth, lanes, [&](IrValue k, IrValue word, IrValue left) {
    std::vector<IrValue> xs(schedule.tile_rows);
    for (int i = 0; i < schedule.tile_rows; ++i)
      xs[i] = frame.load_words(packed_x_at(frame, ir.add(row, ir.i64(i)), word), lanes);
    for (int j = 0; j < columns; ++j) {
      IrValue y = words_along_depth(frame, lines[j], k, lanes, left);
      for (int i = 0; i < schedule.tile_rows; ++i)
        frame.accumulate(tile[i * columns + j], xs[i], y);
    }
  });

  for (int i = 0; i < schedule.tile_rows; ++i) {
    std::vector<IrValue> vectors(columns);
    for (int j = 0; j < columns; ++j) vectors[j] = ir.get(tile[i * columns + j]);
    IrValue address = sums_at(frame, ir.add(row, ir.i64(i)), column);
    ir.store(ir.binary(LLVMFAdd, frame.load_words(address, columns), lane_totals(ir, vectors)),
             address);
  }
}

}  // namespace

void emit_streamed(const ProductFrame& frame) {
  const Ir& ir = frame.ir;
  const int depth = frame.schedule.streamed_depth;
  for_each_packed_step(frame, [&](const Unit& unit, const DepthBlock& step, IrValue rows) {
    IrValue whole_depth = frame.round_down(step.depth, depth);
    IrValue whole_columns = frame.round_down(unit.columns, frame.schedule.step_lanes());
    frame.for_range("depth", ir.i64(0), whole_depth, depth, [&](IrValue k) {
      add_rows_of_y(frame, step, rows, k, depth, ir.i64(0), whole_columns, true);
    });
    // Then the right edge and the lower one. Each sum still takes its terms in order.
    IrValue edge_depth = frame.round_down(step.depth, kDepthStep);
    IrValue is_even = ir.compare(LLVMIntEQ, whole_columns, unit.columns);
    IrValue first = ir.select(is_even, whole_depth, ir.i64(0));
    frame.for_range("edge", first, edge_depth, kDepthStep, [&](IrValue k) {
      IrValue begin = ir.select(ir.compare(LLVMIntSLT, k, whole_depth), whole_columns, ir.i64(0));
      add_rows_of_y(frame, step, rows, k, kDepthStep, begin, unit.columns, false);
    });
    frame.for_range("rest", edge_depth, step.depth, 1, [&](IrValue k) {
      add_rows_of_y(frame, step, rows, k, 1, ir.i64(0), unit.columns, false);
    });
  });
}

void emit_dots(const ProductFrame& frame) {
  const Ir& ir = frame.ir;
  const CpuProductSchedule& schedule = frame.schedule;
  for_each_packed_step(frame, [&](const Unit& unit, const DepthBlock& step, IrValue rows) {
    frame.for_range("columns", ir.i64(0), unit.columns, schedule.tile_columns, [&](IrValue column) {
      const std::vector<Line> lines =
          column_lines(frame, step.y, column, schedule.tile_columns, unit.columns);
      frame.for_range("rows", ir.i64(0), rows, schedule.tile_rows,
                      [&](IrValue row) { add_dot_tile(frame, step, lines, row, column); });
    });
  });
}

}  // namespace tiledag::detail::gemm
