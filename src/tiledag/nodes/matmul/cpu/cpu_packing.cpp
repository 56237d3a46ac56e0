#include <tiledag/nodes/matmul/cpu/cpu_packing.h>

#include <algorithm>
#include <bit>

#include <tiledag/codegen/cpu/instructions.h>

namespace tiledag::detail::gemm {
namespace {

/// Where the words of one operand go, when vectors run across K.
struct Panels {
  IrValue first;
  IrValue pitch;  ///< bytes between panels
  int width;
};

/// Packs from word `first_word` of K on, with vectors along `axis`. A vector that is wider than a
/// panel runs into the next row, which then overwrites that.
void pack_across(const ProductFrame& frame, const Place& place, Axis axis, IrValue extent,
                 IrValue readable, IrValue first_word, IrValue depth, const Panels& panels) {
  const Ir& ir = frame.ir;
  const int lanes = static_cast<int>(std::bit_ceil<unsigned>(panels.width));
  const int row_bytes = panels.width * size_of(frame.schedule.dtype);
  // A few rows go to one panel after another, so that both sides are touched in runs.
  const auto for_each_vector = [&](IrValue begin, IrValue end,
                                   const std::function<IrValue(IrValue, IrValue)>& words_at) {
    constexpr int kRowsAtOnce = 8;
    frame.for_range("pack.rows", begin, end, kRowsAtOnce, [&](IrValue first) {
      IrValue last = ir.min(ir.add(first, ir.i64(kRowsAtOnce)), end);
      const Ir::Variable panel = ir.variable(panels.first, "panel");
      frame.for_range("pack.panel", ir.i64(0), extent, panels.width, [&](IrValue at) {
        frame.for_range("pack.row", first, last, 1, [&](IrValue word) {
          ir.store(words_at(word, at), ir.offset(ir.get(panel), ir.mul(word, row_bytes)));
        });
        frame.advance(panel, panels.pitch);
      });
    });
  };

  IrValue words = frame.words_in(depth);
  for_each_vector(first_word, words, [&](IrValue word, IrValue at) {
    const auto values = [&](IrValue k) {
      return place.moved(Axis::k, k).line(axis).load(at, lanes, ir.sub(readable, at));
    };
    if (!frame.schedule.pairs) return values(word);
    IrValue k = ir.mul(word, 2);
    IrValue has_second = ir.compare(LLVMIntSLT, ir.add(k, ir.i64(1)), depth);
    IrValue low = ir.bitcast(values(k), ir.integer_type(32, lanes));
    IrValue high =
        ir.bitcast(values(ir.add(k, ir.resize(has_second, 64, false))), ir.integer_type(32, lanes));
    return ir.binary(LLVMOr, ir.binary(LLVMLShr, low, ir.constant_like(low, 16)),
                     ir.binary(LLVMAnd, high, ir.splat(ir.resize(has_second, 32, true), lanes)));
  });
  for_each_vector(words, ir.mul(frame.ceil_div(words, ir.i64(kDepthStep)), kDepthStep),
                  [&](IrValue, IrValue) { return frame.zeros(lanes); });
}

/// First within 16-byte pieces, where shuffles are cheapest, and then the pieces themselves.
std::vector<IrValue> transposed_vectors(const Ir& ir, const std::vector<IrValue>& vectors) {
  const auto lanes = static_cast<int>(vectors.size());
  const int side = 128 / Ir::element_bits(vectors[0]);
  std::vector<std::vector<IrValue>> pieces(side);
  for (auto first = vectors.begin(); first != vectors.end(); first += side) {
    const std::vector<IrValue> transposed = transpose_in_squares(ir, {first, first + side});
    for (int i = 0; i < side; ++i) pieces[i].push_back(transposed[i]);
  }
  std::vector<IrValue> rows(lanes);
  for (int i = 0; i < side; ++i) {
    const std::vector<IrValue> transposed = transpose_in_squares(ir, pieces[i], side);
    for (int piece = 0; piece < lanes / side; ++piece) rows[piece * side + i] = transposed[piece];
  }
  return rows;
}

/// Packs the whole vectors of a y that lies along K, and gives the count of those words.
IrValue pack_by_transposing(const ProductFrame& frame, const Place& y, IrValue columns,
                            IrValue depth, const Panels& panels) {
  const Ir& ir = frame.ir;
  const int lanes = frame.schedule.lanes;
  const int size = size_of(frame.schedule.dtype);
  const int word_depth = frame.schedule.word_depth();
  IrValue words = frame.round_down(ir.binary(LLVMUDiv, depth, ir.i64(word_depth)), lanes);
  IrValue padded = ir.mul(frame.ceil_div(columns, ir.i64(panels.width)), panels.width);
  frame.for_range("transpose.columns", ir.i64(0), padded, lanes, [&](IrValue column) {
    const std::vector<Line> lines = column_lines(frame, y, column, lanes, columns);
    IrValue panel = ir.mul(ir.binary(LLVMUDiv, column, ir.i64(panels.width)), panels.pitch);
    IrValue within = ir.mul(ir.binary(LLVMURem, column, ir.i64(panels.width)), size);
    IrValue first = ir.offset(panels.first, ir.add(panel, within));
    frame.for_range("transpose.depth", ir.i64(0), words, lanes, [&](IrValue word) {
      std::vector<IrValue> vectors(lanes);
      for (int i = 0; i < lanes; ++i) {
        vectors[i] = words_along_depth(frame, lines[i], ir.mul(word, word_depth), lanes, nullptr);
      }
      IrValue to = ir.offset(first, ir.mul(word, panels.width * size));
      for (IrValue row : transposed_vectors(ir, vectors)) {
        ir.store(row, to);
        to = ir.offset(to, panels.width * size);
      }
    });
  });
  return words;
}

}  // namespace

void for_each_depth_vector(const ProductFrame& frame, IrValue depth, int lanes,
                           const std::function<void(IrValue, IrValue, IrValue)>& body) {
  const Ir& ir = frame.ir;
  const int word_depth = frame.schedule.word_depth();
  IrValue whole = frame.round_down(depth, lanes * word_depth);
  IrValue words = word_depth == 1 ? whole : ir.binary(LLVMUDiv, whole, ir.i64(word_depth));
  frame.for_range("depth", ir.i64(0), words, lanes,
                  [&](IrValue word) { body(ir.mul(word, word_depth), word, nullptr); });
  ir.when(ir.compare(LLVMIntSLT, whole, depth), [&] { body(whole, words, ir.sub(depth, whole)); });
}

IrValue words_along_depth(const ProductFrame& frame, const Line& line, IrValue k, int lanes,
                          IrValue left) {
  const Ir& ir = frame.ir;
  const int elements = lanes * frame.schedule.word_depth();
  IrValue values =
      left == nullptr ? line.load(k, elements, nullptr) : line.load_few(k, elements, left);
  if (left != nullptr)
    values = ir.select(ir.first_lanes(left, elements), values, frame.zeros(elements));
  if (!frame.schedule.pairs) return values;
  IrValue bits = ir.bitcast(values, ir.integer_type(32, elements));
  IrValue halves = ir.resize(ir.binary(LLVMLShr, bits, ir.constant_like(bits, 16)), 16, false);
  return ir.bitcast(halves, ir.type_of(DType::f32, lanes));
}

std::vector<Line> column_lines(const ProductFrame& frame, const Place& y, IrValue first, int count,
                               IrValue end) {
  const Ir& ir = frame.ir;
  std::vector<Line> lines;
  for (int i = 0; i < count; ++i) {
    IrValue column = ir.min(ir.add(first, ir.i64(i)), ir.sub(end, ir.i64(1)));
    lines.push_back(y.moved(Axis::n, column).line(Axis::k));
  }
  return lines;
}

void pack_x_rows(const ProductFrame& frame, const Place& x, IrValue rows, IrValue padded_rows,
                 IrValue depth, int lanes,
                 const std::function<void(IrValue, IrValue, IrValue)>& store) {
  const Ir& ir = frame.ir;
  count_to("pack.row", padded_rows, [&](IrValue row) {
    const Line line = x.moved(Axis::m, ir.min(row, ir.sub(rows, ir.i64(1)))).line(Axis::k);
    for_each_depth_vector(frame, depth, lanes, [&](IrValue k, IrValue word, IrValue left) {
      store(row, word, words_along_depth(frame, line, k, lanes, left));
    });
  });
}

void pack_x_group(const ProductFrame& frame, const Place& x, IrValue rows, IrValue readable,
                  IrValue depth, IrValue panels) {
  const Ir& ir = frame.ir;
  const CpuProductSchedule& schedule = frame.schedule;
  if (schedule.x_along == Axis::m) {
    return pack_across(frame, x, Axis::m, rows, readable, ir.i64(0), depth,
                       {panels, frame.word(Word::x_pitch), schedule.tile_rows});
  }
  const int size = size_of(schedule.dtype);
  const int lanes = schedule.depth_lanes();
  IrValue padded = ir.mul(frame.ceil_div(rows, ir.i64(schedule.row_step())), schedule.row_step());
  pack_x_rows(frame, x, rows, padded, depth, lanes, [&](IrValue row, IrValue word, IrValue words) {
    IrValue to = ir.offset(ir.offset(panels, ir.mul(row, kDepthStep * size)),
                           ir.mul(word, schedule.tile_rows * size));
    for (int first = 0; first < lanes; first += kDepthStep)
      ir.store(ir.subvector(words, first, kDepthStep),
               ir.offset(to, first * schedule.tile_rows * size));
  });
}

void pack_y_block(const ProductFrame& frame, const Place& y, IrValue columns, IrValue depth) {
  const Panels panels = {frame.buffer(Word::y_buffer), frame.word(Word::y_pitch),
                         frame.schedule.tile_columns};
  IrValue packed = frame.schedule.y_along == Axis::k
                       ? pack_by_transposing(frame, y, columns, depth, panels)
                       : frame.ir.i64(0);
  pack_across(frame, y, Axis::n, columns, columns, packed, depth, panels);
}

}  // namespace tiledag::detail::gemm
