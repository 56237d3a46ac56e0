// The general path. A block of y is packed to stay in L2, and a panel of x in L1; a tile of
// registers sweeps along the block, and leaves a strip of sums for the store slot.

#include <tiledag/nodes/matmul/cpu/cpu_frame.h>
#include <tiledag/nodes/matmul/cpu/cpu_lookahead.h>
#include <tiledag/nodes/matmul/cpu/cpu_packing.h>

namespace tiledag::detail::gemm {
namespace {

class BlockedPath {
 public:
  explicit BlockedPath(const ProductFrame& frame)
      : frame_(frame),
        ir_(frame.ir),
        schedule_(frame.schedule),
        rows_(schedule_.tile_rows),
        columns_(schedule_.tile_columns),
        size_(size_of(schedule_.dtype)) {}

  void emit() const {
    frame_.for_each_unit([&](const Unit& unit) {
      frame_.for_each_step(unit, [&](const DepthBlock& step) {
        const Ir::Variable strip = ir_.variable(frame_.buffer(Word::sums_buffer), "strip");
        frame_.for_range("block", ir_.i64(0), unit.columns, frame_.word(Word::block_columns),
                         [&](IrValue column) { multiply_block(unit, step, column, strip); });
      });
    });
  }

 private:
  /// A block of y, while it is multiplied.
  struct Block {
    const Unit& unit;
    const DepthBlock& step;
    IrValue column;
    IrValue width;
    IrValue tiles;  ///< in a strip
    const SteadyLookahead& next;
  };

  void multiply_block(const Unit& unit, const DepthBlock& step, IrValue column,
                      Ir::Variable strip) const {
    IrValue width = ir_.min(frame_.word(Word::block_columns), ir_.sub(unit.columns, column));
    pack_y_block(frame_, step.y.moved(Axis::n, column), width, step.depth);

    IrValue tiles = frame_.ceil_div(width, ir_.i64(columns_));
    const SteadyLookahead next =
        next_block(unit, step, ir_.add(column, width),
                   ir_.mul(tiles, frame_.ceil_div(unit.rows, ir_.i64(rows_))));
    const Block block = {unit, step, column, width, tiles, next};
    const Ir::Variable group = ir_.variable(frame_.buffer(Word::x_buffer), "group");
    const int group_rows = schedule_.group_rows();
    frame_.for_range("group", ir_.i64(0), unit.rows, group_rows, [&](IrValue first_row) {
      IrValue rows_left = ir_.sub(unit.rows, first_row);
      IrValue height = ir_.min(rows_left, ir_.i64(group_rows));
      const Place x = step.x.moved(Axis::m, first_row);
      // x is packed as it is first needed, and kept for the unit's other blocks.
      IrValue packs = ir_.compare(LLVMIntEQ, column, ir_.i64(0));
      ir_.when(packs,
               [&] { pack_x_group(frame_, x, height, rows_left, step.depth, ir_.get(group)); });
      IrValue next_height = ir_.select(packs, ir_.i64(group_rows), ir_.i64(0));
      const Lookahead next_group(frame_, x.moved(Axis::m, height),
                                 {next_height, nullptr, ir_.select(packs, step.depth, ir_.i64(0))},
                                 ir_.mul(tiles, group_rows / rows_));

      const Ir::Variable panel = ir_.variable(ir_.get(group), "panel");
      frame_.for_range("strip", ir_.i64(0), height, rows_, [&](IrValue row) {
        multiply_strip(block, next_group, ir_.add(first_row, row),
                       ir_.min(ir_.sub(height, row), ir_.i64(rows_)), ir_.get(panel),
                       ir_.get(strip));
        frame_.advance(panel, frame_.word(Word::x_pitch));
        frame_.advance(strip, frame_.word(Word::strip_advance));
      });
      frame_.advance(group, frame_.word(Word::group_advance));
    });
  }

  /// After a unit's last block comes, most often, the unit to its right.
  SteadyLookahead next_block(const Unit& unit, const DepthBlock& step, IrValue column,
                             IrValue tiles) const {
    IrValue ends_step = ir_.compare(LLVMIntEQ, column, unit.columns);
    IrValue depth = ir_.select(
        ends_step, ir_.select(step.is_last, ir_.sub(ir_.i64(0), step.k), step.depth), ir_.i64(0));
    IrValue wraps = ir_.select(step.is_last, LLVMConstNull(ir_.integer_type(1)), ends_step);
    IrValue next_column = ir_.select(wraps, ir_.i64(0), column);
    IrValue columns_left = ir_.sub(frame_.word(Word::n), ir_.add(unit.first_column, next_column));
    IrValue width = ir_.min(frame_.word(Word::block_columns), columns_left);
    IrValue any = ir_.compare(LLVMIntSGT, width, ir_.i64(0));
    return {frame_,
            step.y.moved(Axis::n, next_column).moved(Axis::k, depth),
            {nullptr, width, ir_.select(any, frame_.word(Word::block_depth), ir_.i64(0))},
            tiles,
            turns_of(step)};
  }

  void multiply_strip(const Block& block, const Lookahead& next_group, IrValue row, IrValue height,
                      IrValue panel, IrValue strip) const {
    const DepthBlock& step = block.step;
    const Place out = block.unit.out.moved(Axis::m, row).moved(Axis::n, block.column);
    count_to("tile", block.tiles, [&](IrValue number) {
      IrValue column = ir_.mul(number, columns_);
      block.next.begin_tile();
      next_group.begin_tile(panel);
      if (!schedule_.has_pieces) {
        ir_.when(step.is_last, [&] {
          const Place tile = out.moved(Axis::n, column);
          count_to("ahead.row", height,
                   [&](IrValue i) { tile.moved(Axis::m, i).prefetch(Axis::n, columns_); });
        });
      }
      IrValue y =
          ir_.offset(frame_.buffer(Word::y_buffer), ir_.mul(number, frame_.word(Word::y_pitch)));
      multiply_lowest_tile(schedule_.row_step(), height, block, next_group, panel, y,
                           ir_.offset(strip, ir_.mul(column, size_)));
    });
    ir_.when(step.is_last,
             [&] { frame_.finish(block.unit, strip, row, height, block.column, block.width); });
  }

  /// The last rows of x get a lower tile, so that little is computed in vain.
  void multiply_lowest_tile(int rows, IrValue height, const Block& block,
                            const Lookahead& next_group, IrValue x, IrValue y, IrValue sums) const {
    const auto multiply = [&] { multiply_tile(rows, block, next_group, x, y, sums); };
    if (rows == rows_) return multiply();
    ir_.when(ir_.compare(LLVMIntSLE, height, ir_.i64(rows)), multiply, [&] {
      multiply_lowest_tile(rows + schedule_.row_step(), height, block, next_group, x, y, sums);
    });
  }

  IrValue turns_of(const DepthBlock& step) const {
    return frame_.ceil_div(frame_.words_in(step.depth), ir_.i64(kDepthStep));
  }

  void multiply_tile(int rows, const Block& block, const Lookahead& next_group, IrValue x,
                     IrValue y, IrValue sums) const {
    const DepthBlock& step = block.step;
    const int lanes = schedule_.lanes;
    const int vectors = columns_ / lanes;
    const auto sum_at = [&](int number) {
      return ir_.offset(ir_.offset(sums, ir_.mul(frame_.word(Word::sums_pitch), number / vectors)),
                        number % vectors * lanes * size_);
    };
    std::vector<Ir::Variable> tile;
    for (int i = 0; i < rows * vectors; ++i) {
      tile.push_back(ir_.variable(frame_.zeros(lanes), "sum"));
      if (i % vectors * lanes * size_ % kCacheLineBytes == 0) ir_.prefetch(sum_at(i));
    }

    count_to("depth", turns_of(step), [&](IrValue turn) {
      block.next.take_turn();
      next_group.take_turn(turn);
      IrValue xs = ir_.offset(x, ir_.mul(turn, kDepthStep * rows_ * size_));
      IrValue ys = ir_.offset(y, ir_.mul(turn, kDepthStep * columns_ * size_));
      for (int k = 0; k < kDepthStep; ++k) {
        std::vector<IrValue> y_row(vectors);
        for (int v = 0; v < vectors; ++v)
          y_row[v] = frame_.load_words(ir_.offset(ys, (k * columns_ + v * lanes) * size_), lanes);
        for (int i = 0; i < rows; ++i) {
          const int at = schedule_.x_along == Axis::k ? i * kDepthStep + k : k * rows_ + i;
          IrValue x_element = ir_.splat(frame_.load_words(ir_.offset(xs, at * size_), 1), lanes);
          for (int v = 0; v < vectors; ++v)
            frame_.accumulate(tile[i * vectors + v], x_element, y_row[v]);
        }
      }
    });

    ir_.when(step.is_first, {}, [&] {
      for (int i = 0; i < rows * vectors; ++i) {
        ir_.set(tile[i],
                ir_.binary(LLVMFAdd, ir_.get(tile[i]), frame_.load_words(sum_at(i), lanes)));
      }
    });
    for (int i = 0; i < rows * vectors; ++i) ir_.store(ir_.get(tile[i]), sum_at(i));
  }

  const ProductFrame& frame_;
  const Ir& ir_;
  const CpuProductSchedule& schedule_;
  int rows_;
  int columns_;
  int size_;
};

}  // namespace

void emit_blocked(const ProductFrame& frame) { BlockedPath(frame).emit(); }

}  // namespace tiledag::detail::gemm
