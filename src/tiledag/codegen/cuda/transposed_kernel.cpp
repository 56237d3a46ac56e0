// The kernel of the transposed schedule. Rows run along the last axis, and columns along the one
// before it.

#include <tiledag/codegen/cuda/element_formula.h>

namespace tiledag::detail::gpu {
namespace {

class TransposedWriter {
 public:
  explicit TransposedWriter(KernelWriter& kernel)
      : kernel_(kernel),
        schedule_(kernel.schedule),
        code_(kernel.code),
        formula_(kernel),
        across_(schedule_.rank - 1),
        down_(schedule_.rank - 2) {
    for (size_t index = 0; index < kernel.operand_count(); ++index) {
      if (formula_.is_once(index)) continue;
      const bool is_staged = kernel.operand(index).access == GpuAccess::transposed;
      if (index < kernel.input_count()) {
        (is_staged ? staged_inputs_ : direct_inputs_).push_back(index);
      } else {
        (is_staged ? staged_outputs_ : direct_outputs_).push_back(index);
      }
    }
  }

  void write() {
    kernel_.define_types();
    define_tile();
    if (down_ > 0) kernel_.define_locator("locate_plane", 0, down_);
    kernel_.open_kernel();
    find_tile();
    formula_.compute_invariants("plane");
    read_inputs();
    compute();
    write_staged_outputs();
    code_.close();
  }

 private:
  void define_tile() {
    code_.blank();
    code_.line("constexpr int kRows = {}, kColumns = {};  // of a block's tile",
               schedule_.tile_rows, schedule_.tile_columns);
    code_.line("constexpr int kAbreast = {};  // threads side by side in a row", schedule_.abreast);
    code_.blank();
    code_.open("struct Cell");
    code_.line("u32 row, column;");
    code_.close(";");
    code_.blank();
    code_.line("// Where this thread's vector k begins, for vectors that run along a row.");
    code_.open("__device__ __forceinline__ Cell along_row(int k)");
    code_.line("const u32 slot = threadIdx.x + k * kThreads;");
    code_.line("const u32 strip = slot / (kAbreast * kRows);");
    code_.line(
        "return {{slot / kAbreast % kRows, (strip * kAbreast + slot % kAbreast) * kWidth}};");
    code_.close();
    code_.blank();
    code_.line("// And for vectors of `lanes` that run down a column.");
    code_.open("__device__ __forceinline__ Cell down_column(int k, int lanes)");
    code_.line("const u32 first = (threadIdx.x + k * kThreads) * lanes;");
    code_.line("return {{first % kRows, first / kRows}};");
    code_.close();
    code_.blank();
    code_.line(
        "// A tile is held column by column. The padding keeps threads abreast on separate banks.");
    code_.open("__device__ __forceinline__ u32 tile_offset(Cell cell, int padding)");
    code_.line("return cell.column * kRows + cell.column / kWidth * padding + cell.row;");
    code_.close();
    code_.blank();
    code_.line("// Counted in whole vectors, or NVRTC 13.5 would move each lane by itself.");
    code_.line("template <int kBytes, class T>");
    code_.open("__device__ __forceinline__ T* vector_at(T* tile, u32 offset)");
    code_.line("auto* vectors = reinterpret_cast<typename Word<kBytes>::Type*>(tile);");
    code_.line("return reinterpret_cast<T*>(vectors + offset / u32(kBytes / sizeof(T)));");
    code_.close();
  }

  void find_tile() {
    for (size_t index = 0; index < kernel_.operand_count(); ++index) {
      if (kernel_.operand(index).access != GpuAccess::transposed) continue;
      code_.line("__shared__ __align__(16) {} {}_tile[kColumns * kRows + kColumns / kWidth * {}];",
                 kernel_.type(index), kernel_.name(index), kernel_.operand(index).padding);
    }
    code_.line("Index block = blockIdx.x;");
    code_.line("const Index left = take_remainder(block, params.tiles_across) * kColumns;");
    code_.line("const Index top = take_remainder(block, params.tiles_down) * kRows;");
    if (down_ > 0) code_.line("const Place plane = locate_plane(block, params);");
  }

  void read_inputs() {
    code_.blank();
    for (const size_t index : staged_inputs_) {
      const int lanes = kernel_.operand(index).staged_width;
      code_.line("{} {}_staged[{}][{}];", kernel_.type(index), kernel_.name(index),
                 staged_vectors(index), lanes);
      open_staged(index);
      find_cell();
      kernel_.load(index, kernel_.name(index) + "_staged[k]", offset(index), down_, "inside");
      code_.close();
    }
    formula_.declare_lanes();
    if (!direct_inputs_.empty()) {
      open_direct();
      find_cell();
      for (const size_t index : direct_inputs_) {
        kernel_.load(index, lanes_of(index), offset(index), across_, "inside");
      }
      code_.close();
    }
    for (const size_t index : staged_inputs_) {
      open_staged(index);
      code_.line("store<{}>({}, {}_staged[k]);", staged_bytes(index), vector_in_tile(index),
                 kernel_.name(index));
      code_.close();
    }
    if (!staged_inputs_.empty()) code_.line("__syncthreads();");
  }

  void compute() {
    code_.blank();
    open_direct();
    for (const size_t index : staged_inputs_) {
      code_.line("gather({}, {}, kRows);", lanes_of(index), tile_offset(index));
    }
    formula_.apply_to_vector();
    for (const size_t index : staged_outputs_) {
      code_.line("scatter({}, kRows, {});", tile_offset(index), lanes_of(index));
    }
    if (!direct_outputs_.empty()) find_cell();
    for (const size_t index : direct_outputs_) {
      kernel_.store(index, lanes_of(index), offset(index), across_, "inside");
    }
    code_.close();
  }

  void write_staged_outputs() {
    if (staged_outputs_.empty()) return;
    code_.blank();
    code_.line("__syncthreads();");
    for (const size_t index : staged_outputs_) {
      open_staged(index);
      code_.line("{} lanes[{}];", kernel_.type(index), kernel_.operand(index).staged_width);
      code_.line("load<{}>(lanes, {});", staged_bytes(index), vector_in_tile(index));
      find_cell();
      kernel_.store(index, "lanes", offset(index), down_, "inside");
      code_.close();
    }
  }

  void open_direct() {
    code_.open_unrolled("k", "kUnroll");
    code_.line("const Cell cell = along_row(k);");
  }

  void open_staged(size_t index) {
    code_.open_unrolled("k", std::to_string(staged_vectors(index)));
    code_.line("const Cell cell = down_column(k, {});", kernel_.operand(index).staged_width);
  }

  void find_cell() {
    code_.line("const Index row = top + cell.row, column = left + cell.column;");
    code_.line("const bool inside = row < params.rows && column < params.columns;");
  }

  int staged_vectors(size_t index) const {
    return schedule_.unroll * schedule_.width / kernel_.operand(index).staged_width;
  }

  int staged_bytes(size_t index) const {
    return kernel_.operand(index).staged_width * size_of(kernel_.dtype(index));
  }

  std::string lanes_of(size_t index) const { return kernel_.name(index) + "_lanes[k]"; }

  std::string tile_offset(size_t index) const {
    return fmt::format("{}_tile + tile_offset(cell, {})", kernel_.name(index),
                       kernel_.operand(index).padding);
  }

  std::string vector_in_tile(size_t index) const {
    return fmt::format("vector_at<{}>({}_tile, tile_offset(cell, {}))", staged_bytes(index),
                       kernel_.name(index), kernel_.operand(index).padding);
  }

  std::string offset(size_t index) const {
    const std::string plane = down_ > 0 ? kernel_.offset(index, "plane") : "0";
    return kernel_.advance(index, kernel_.advance(index, plane, "row", down_), "column", across_);
  }

  KernelWriter& kernel_;
  const GpuSchedule& schedule_;
  CodeWriter& code_;
  ElementFormula formula_;
  int across_;
  int down_;
  std::vector<size_t> staged_inputs_;
  std::vector<size_t> direct_inputs_;
  std::vector<size_t> staged_outputs_;
  std::vector<size_t> direct_outputs_;
};

}  // namespace

void write_transposed_kernel(KernelWriter& kernel) { TransposedWriter(kernel).write(); }

}  // namespace tiledag::detail::gpu
