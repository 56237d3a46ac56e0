#include <algorithm>

#include <tiledag/codegen/cpu/instructions.h>
#include <tiledag/codegen/cpu/loops.h>
#include <tiledag/codegen/cpu/transposes.h>
#include <tiledag/tiling/cpu/cpu_schedule.h>

namespace tiledag::detail {
namespace {

class Transposer {
 public:
  Transposer(const Ir& ir, const Transpose& transpose, Toward direction)
      : ir_(ir),
        transpose_(transpose),
        reads_tensor_(direction == Toward::buffer),
        size_(size_of(transpose.dtype)),
        side_(kTransposedSquareBytes / size_),
        lanes_(std::min(std::max(transpose.block_rows, transpose.block_columns),
                        ir.target().vector_bytes() / size_)),
        is_tensor_wide_(transpose.block_rows >= lanes_) {}

  // Each line of the tensor is used at one go: with a stride that is a power of two, the lines of a
  // block evict each other.
  void emit() const {
    const int rows = transpose_.block_rows;
    const int columns = transpose_.block_columns;
    const int strip = is_tensor_wide_ ? side_ : lanes_;
    cover_overlapping("transpose.columns", transpose_.columns, columns, [&](IrInt first, IrInt) {
      IrValue next = ir_.offset(place(transpose_.tensor, first, 0), transpose_.ahead);
      const Ahead ahead = {ir_.variable(next), ir_.variable(ir_.i64(0))};
      cover_overlapping("transpose.rows", transpose_.rows, rows, [&](IrInt row, IrInt) {
        count_to("transpose.squares", columns / strip, [&](IrInt number) {
          const IrInt column = first + number * strip;
          for (int down = 0; down < rows; down += is_tensor_wide_ ? lanes_ : side_)
            transpose_squares(row + down, column);
          for (int i = 0; i < strip && rows * size_ >= kCacheLineBytes; ++i) prefetch_next(ahead);
        });
      });
    });
  }

 private:
  struct Ahead {
    Ir::Variable run;
    Ir::Variable byte;
  };

  IrValue place(const Runs& runs, IrInt run, IrInt element) const {
    return ir_.offset(runs.first, run * runs.pitch + element * size_);
  }

  /// The runs are too short for the processor to foresee. Lines are asked for in
  /// the order of their addresses, which memory serves fastest.
  void prefetch_next(const Ahead& ahead) const {
    IrValue run = ir_.get(ahead.run);
    ir_.prefetch(ir_.offset(run, ir_.get(ahead.byte)));
    IrValue byte = ir_.add(ir_.get(ahead.byte), ir_.i64(kCacheLineBytes));
    IrValue ends = ir_.compare(LLVMIntSGE, byte, ir_.mul(transpose_.rows, size_));
    ir_.set(ahead.byte, ir_.select(ends, ir_.i64(0), byte));
    ir_.set(ahead.run, ir_.select(ends, ir_.offset(run, transpose_.tensor.pitch), run));
  }

  /// A register holds several squares. They are neighbours in one run on the wide side, and come
  /// from several runs on the other.
  void transpose_squares(IrValue row, IrValue column) const {
    Runs from = {place(transpose_.tensor, column, row), transpose_.tensor.pitch};
    Runs to = {place(transpose_.buffer, row, column), transpose_.buffer.pitch};
    if (!reads_tensor_) std::swap(from, to);
    const int loaded = is_tensor_wide_ == reads_tensor_ ? lanes_ : side_;
    const int stored = is_tensor_wide_ == reads_tensor_ ? side_ : lanes_;

    std::vector<std::vector<IrValue>> parts(side_);
    for (int run = 0; run < side_ * lanes_ / loaded; ++run) {
      parts[run % side_].push_back(ir_.load(ir_.type_of(transpose_.dtype, loaded), from.first));
      from.first = ir_.offset(from.first, from.pitch);
    }
    std::vector<IrValue> vectors;
    vectors.reserve(parts.size());
    for (const std::vector<IrValue>& each : parts) vectors.push_back(ir_.concatenate(each));
    vectors = transpose_in_squares(ir_, vectors);
    for (int run = 0; run < side_ * lanes_ / stored; ++run) {
      ir_.store(ir_.subvector(vectors[run % side_], run / side_ * stored, stored), to.first);
      to.first = ir_.offset(to.first, to.pitch);
    }
  }

  const Ir& ir_;
  const Transpose& transpose_;
  bool reads_tensor_;
  int size_;
  int side_;
  int lanes_;
  bool is_tensor_wide_;
};

/// Gives `move` the addresses of each group's vectors: in the planes, and woven.
void for_each_group(
    const Ir& ir, const Weave& rows,
    const std::function<void(std::vector<IrValue> planar, std::vector<IrValue> woven)>& move) {
  const int size = size_of(rows.dtype);
  cover_overlapping("stage.rows", rows.count, rows.group, [&](IrValue row, IrValue) {
    std::vector<IrValue> planar = {ir.offset(rows.planes.first, ir.mul(row, size))};
    std::vector<IrValue> woven = {ir.offset(rows.woven, ir.mul(row, rows.length * size))};
    for (int part = 1; part < rows.length; ++part) {
      planar.push_back(ir.offset(planar.back(), rows.planes.pitch));
      woven.push_back(ir.offset(woven[0], part * rows.group * size));
    }
    move(planar, woven);
  });
}

/// Element i of all that is stored is element `source(i)` of all that is loaded.
void move_shuffled(const Ir& ir, const Weave& rows, std::vector<IrValue> from,
                   const std::vector<IrValue>& to, const std::function<int(int)>& source) {
  for (IrValue& each : from) each = ir.load(ir.type_of(rows.dtype, rows.group), each);
  IrValue all = ir.concatenate(from);
  for (int part = 0; part < rows.length; ++part) {
    const auto of_lane = [&](int lane) { return source(part * rows.group + lane); };
    ir.store(ir.shuffle(all, nullptr, rows.group, of_lane), to[part]);
  }
}

}  // namespace

void transpose_blocks(const Ir& ir, const Transpose& transpose, Toward direction) {
  Transposer(ir, transpose, direction).emit();
}

void weave(const Ir& ir, const Weave& rows, bool has_one_plane) {
  const int planes = has_one_plane ? 1 : rows.length;
  for_each_group(ir, rows, [&](std::vector<IrValue> planar, const std::vector<IrValue>& woven) {
    planar.resize(planes);
    move_shuffled(ir, rows, planar, woven,
                  [&](int i) { return i % rows.length % planes * rows.group + i / rows.length; });
  });
}

void unweave(const Ir& ir, const Weave& rows) {
  for_each_group(
      ir, rows, [&](const std::vector<IrValue>& planar, const std::vector<IrValue>& woven) {
        move_shuffled(ir, rows, woven, planar,
                      [&](int i) { return i % rows.group * rows.length + i / rows.group; });
      });
}

}  // namespace tiledag::detail
