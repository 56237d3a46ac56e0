#include <tiledag/codegen/cpu/staging.h>

#include <algorithm>

#include <tiledag/dag/fail.h>

namespace tiledag::detail {
namespace {

/// The moves of one operand's tile.
class Mover {
 public:
  Mover(const Frame& frame, size_t operand, const Tile& tile)
      : frame_(frame),
        ir_(frame.ir),
        how_(frame.schedule.operands[operand]),
        tile_(tile),
        size_(size_of(frame.dtype_of(operand))),
        length_(frame.schedule.row_length),
        is_output_(frame.is_output(operand)),
        element_(ir_.type_of(frame.dtype_of(operand))),
        tensor_(tile.addresses[operand]),
        buffer_(frame.buffer(operand)),
        row_stride_(frame.stride(operand, frame.schedule.row_axis)),
        column_stride_(frame.stride(operand, frame.schedule.column_axis)) {}

  void move() const {
    switch (how_.access) {
      case CpuAccess::periodic: repeat_first_row(); break;
      case CpuAccess::repeated: splat_rows(); break;
      case CpuAccess::expanded:
      case CpuAccess::interleaved: shuffle_rows(); break;
      case CpuAccess::padded: copy_rows(); break;
      case CpuAccess::scattered: copy_elements(tile_.rows); break;
      case CpuAccess::transposed: turn_blocks(); break;
      case CpuAccess::packed: is_output_ ? pack_bits() : unpack_bits(); break;
      default: internal_error("an operand that is not staged was moved");
    }
  }

 private:
  IrValue tensor_row(IrValue row) const { return ir_.offset(tensor_, ir_.mul(row, row_stride_)); }
  IrValue buffer_row(IrValue row) const {
    return ir_.offset(buffer_, ir_.mul(row, length_ * size_));
  }

  void copy_elements(IrValue rows) const {
    constexpr int kLongestUnrolledRow = 8;
    ir_.count_to("stage.row", rows, [&](IrValue row) {
      const auto copy = [&](IrValue column) {
        IrValue lying = ir_.offset(tensor_row(row), ir_.mul(column, column_stride_));
        IrValue staged = ir_.offset(buffer_row(row), ir_.mul(column, size_));
        if (is_output_) {
          ir_.store(ir_.load(element_, staged), lying);
        } else {
          ir_.store(how_.is_index ? ir_.address_bits(lying) : ir_.load(element_, lying), staged);
        }
      };
      if (length_ > kLongestUnrolledRow) {
        ir_.count_to("stage.column", ir_.i64(length_), copy);
      } else {
        for (int column = 0; column < length_; ++column) copy(ir_.i64(column));
      }
    });
  }

  void copy_rows() const {
    ir_.count_to("stage.row", tile_.rows, [&](IrValue row) {
      IrValue lying = tensor_row(row);
      IrValue staged = buffer_row(row);
      ir_.copy_bytes(is_output_ ? lying : staged, is_output_ ? staged : lying, length_ * size_);
    });
  }

  /// Each row's last store runs into the next row, which then overwrites that.
  void store_rows(const std::function<std::vector<IrValue>(IrValue row)>& vectors_of) const {
    ir_.count_to("stage.row", tile_.rows, [&](IrValue row) {
      IrValue address = buffer_row(row);
      for (IrValue vector : vectors_of(row)) {
        ir_.store(vector, address);
        address = ir_.offset(address, Ir::lanes_of(vector) * size_);
      }
    });
  }

  int row_lanes() const {
    return std::min<int>(std::bit_ceil<unsigned>(length_), ir_.target().vector_bytes() / size_);
  }

  void repeat_first_row() const {
    copy_elements(ir_.i64(1));
    std::vector<IrValue> first_row;
    for (int column = 0; column < length_; column += row_lanes()) {
      first_row.push_back(
          ir_.load(Ir::with_lanes(element_, row_lanes()), ir_.offset(buffer_, column * size_)));
    }
    store_rows([&](IrValue) { return first_row; });
  }

  void splat_rows() const {
    store_rows([&](IrValue row) {
      return std::vector((length_ + row_lanes() - 1) / row_lanes(),
                         ir_.splat(ir_.load(element_, tensor_row(row)), row_lanes()));
    });
  }

  void shuffle_rows() const {
    const int group = how_.step;
    const int sources = how_.access == CpuAccess::expanded ? 1 : length_;
    ir_.step_over("stage.rows", tile_.rows, group, [&](IrValue row, IrValue) {
      std::vector<IrValue> columns(sources);
      for (int column = 0; column < sources; ++column) {
        IrValue address =
            ir_.offset(tensor_, ir_.add(ir_.mul(row, size_), ir_.mul(column_stride_, column)));
        columns[column] = ir_.load(Ir::with_lanes(element_, group), address);
      }
      IrValue all = ir_.concatenate(columns);
      for (int part = 0; part < length_; ++part) {
        const auto source = [&](int lane) {
          const int element = part * group + lane;
          return element % length_ % sources * group + element / length_;
        };
        ir_.store(ir_.shuffle(all, nullptr, group, source),
                  ir_.offset(buffer_row(row), part * group * size_));
      }
    });
  }

  /// A block is a cache line square, where the tile allows, and each line of the tensor is read at
  /// one go: with a stride that is a power of two, the lines of a block evict each other.
  void turn_blocks() const {
    const int side = 16 / size_;
    IrValue pitch = ir_.mul(frame_.word(CpuTiling::pitch, "pitch"), size_);
    ir_.step_over("turn.columns", tile_.columns, how_.step, [&](IrValue first_column, IrValue) {
      ir_.step_over("turn.rows", tile_.rows, how_.step, [&](IrValue row, IrValue) {
        IrValue block =
            ir_.offset(buffer_, ir_.add(ir_.mul(row, pitch), ir_.mul(first_column, size_)));
        ir_.count_to("turn.squares", ir_.i64(how_.step / side), [&](IrValue number) {
          IrValue within = ir_.mul(number, side);
          IrValue column = ir_.add(first_column, within);
          IrValue lying =
              ir_.offset(tensor_, ir_.add(ir_.mul(column, column_stride_), ir_.mul(row, size_)));
          turn_squares(lying, ir_.offset(block, ir_.mul(within, size_)), pitch);
          // The runs are too short for the processor to foresee the next strip's lines.
          for (int i = 0; i < side; ++i) {
            ir_.prefetch(ir_.offset(lying, ir_.mul(column_stride_, how_.step + i)));
          }
        });
      });
    });
  }

  /// Turns the 16-byte squares that lie down one block.
  void turn_squares(IrValue lying, IrValue staged, IrValue pitch) const {
    const int side = 16 / size_;
    const int lanes = std::min(how_.step, ir_.target().vector_bytes() / size_);
    for (int first = 0; first < how_.step; first += lanes) {
      std::vector<IrValue> columns(side);
      for (int i = 0; i < side; ++i) {
        IrValue address = ir_.offset(ir_.offset(lying, ir_.mul(column_stride_, i)), first * size_);
        columns[i] = ir_.load(Ir::with_lanes(element_, lanes), address);
      }
      const std::vector<IrValue> rows = turn_in_squares(ir_, columns);
      for (int row = 0; row < lanes; ++row, staged = ir_.offset(staged, pitch)) {
        ir_.store(ir_.slice(rows[row % side], row / side * side, side), staged);
      }
    }
  }

  void for_each_byte(const std::function<void(IrValue bits, IrValue flags)>& body) const {
    const auto bytes_of = [&](IrValue bits) {
      return ir_.binary(LLVMLShr, ir_.add(bits, ir_.i64(7)), ir_.i64(3));
    };
    IrValue first = ir_.offset(tensor_, bytes_of(tile_.first_column));
    ir_.count_to("stage.byte", bytes_of(tile_.columns), [&](IrValue byte) {
      body(ir_.offset(first, byte), ir_.offset(buffer_, ir_.mul(byte, 8)));
    });
  }

  void unpack_bits() const {
    // Each byte of the word keeps its own bit of the source, and any byte but 0 reads as true.
    for_each_byte([&](IrValue bits, IrValue flags) {
      IrValue copies = ir_.mul(ir_.resize(ir_.load(element_, bits), 64, false), 0x0101010101010101);
      ir_.store(ir_.binary(LLVMAnd, copies, ir_.constant(DType::u64, 0x8040201008040201)), flags);
    });
  }

  void pack_bits() const {
    ir_.store(ir_.i64(0), ir_.offset(buffer_, tile_.columns));  // the spare bits
    // The product gathers the low bit of each byte into the top byte.
    for_each_byte([&](IrValue bits, IrValue flags) {
      IrValue gathered = ir_.mul(ir_.load(ir_.integer_type(64), flags), 0x0102040810204080);
      ir_.store(ir_.resize(ir_.binary(LLVMLShr, gathered, ir_.i64(56)), 8, false), bits);
    });
  }

  const Frame& frame_;
  const Ir& ir_;
  const CpuOperand& how_;
  const Tile& tile_;
  int size_;
  int length_;  ///< of short rows
  bool is_output_;
  IrType element_;
  IrValue tensor_;
  IrValue buffer_;
  IrValue row_stride_;
  IrValue column_stride_;
};

}  // namespace

Staging::Staging(const Frame& frame) : frame_(frame), filled_(frame.operand_count()) {
  for (size_t i = 0; i < frame.operand_count(); ++i) {
    if (!is_staged(frame.access(i)) || frame.schedule.row_length == 0 || frame.is_output(i))
      continue;
    filled_[i] = {frame.ir.variable(frame.ir.i64(0), "filled.address"),
                  frame.ir.variable(frame.ir.i64(0), "filled.rows")};
  }
}

void Staging::copy_in(const Tile& tile) const {
  const Ir& ir = frame_.ir;
  for (size_t i = 0; i < frame_.graph.inputs.size(); ++i) {
    if (!is_staged(frame_.access(i)) || frame_.node_of(i) < 0) continue;
    if (frame_.schedule.row_length == 0) {
      Mover(frame_, i, tile).move();
      continue;
    }
    IrValue address = ir.address_bits(tile.addresses[i]);
    IrValue is_stale = ir.binary(LLVMOr, ir.compare(LLVMIntNE, address, ir.get(filled_[i].address)),
                                 ir.compare(LLVMIntSGT, tile.rows, ir.get(filled_[i].rows)));
    ir.when(is_stale, [&] {
      Mover(frame_, i, tile).move();
      ir.set(filled_[i].address, address);
      ir.set(filled_[i].rows, tile.rows);
    });
  }
}

void Staging::copy_out(const Tile& tile) const {
  for (size_t i = frame_.graph.inputs.size(); i < frame_.operand_count(); ++i) {
    if (is_staged(frame_.access(i))) Mover(frame_, i, tile).move();
  }
}

}  // namespace tiledag::detail
