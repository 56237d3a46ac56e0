#pragma once

// How a product runs on a CPU: what its code is compiled for, and the numbers of one call.

#include <array>
#include <string>

#include <tiledag/nodes/matmul/product.h>
#include <tiledag/tiling/cpu/cpu_target.h>
#include <tiledag/tiling/target.h>

namespace tiledag::detail::gemm {

enum class Axis : uint8_t { m, n, k };

enum class ProductPath : uint8_t {
  blocked,   ///< both factors are packed
  streamed,  ///< few rows: each row of y, as it is read, is added to the sums of all
  dots,      ///< few rows, and a y that lies along K: vectors run along K too
};

/// The words of K in one turn of a register tile's loop. Panels are padded to whole turns.
inline constexpr int kDepthStep = 4;

/// With the slots and the target, all that the code depends on.
struct CpuProductSchedule {
  ProductPath path = ProductPath::blocked;
  DType dtype = DType::f32;
  /// A word is two bf16, for a dot-product instruction.
  bool pairs = false;
  int lanes = 1;        ///< of a register
  int store_lanes = 1;  ///< of a step of the store slot
  int tile_rows = 1;
  int tile_columns = 1;
  int streamed_depth = 0;  ///< the rows of y that are held in registers
  bool one_row = false;
  /// The axis along which each factor is read.
  Axis x_along = Axis::k;
  Axis y_along = Axis::n;
  int batch_axes = 0;
  int summed_axes = 0;
  /// K is cut up, and a second kernel adds the pieces' sums and runs the store slot.
  bool has_pieces = false;

  int word_depth() const { return pairs ? 2 : 1; }
  /// Of a step along N outside a register tile. Two registers hide each other's latency.
  int step_lanes() const { return 2 * lanes; }
  /// Of a step along K.
  int depth_lanes() const {
    return path == ProductPath::dots && tile_rows == 1 ? 2 * lanes : std::max(lanes, kDepthStep);
  }
  /// A blocked tile comes in three heights.
  int row_step() const { return tile_rows / 3; }
  /// The rows of x that are packed at once: whole cache lines, where it lies along M.
  int group_rows() const { return x_along == Axis::k ? tile_rows : 48; }

  std::string key() const;
};

/// The numbers of a call. Those of the outer axes' extents follow them.
enum class Word : uint8_t {
  m,
  n,
  k,
  // A unit is a rectangle of one product's result, with one piece of its K.
  unit_rows,
  unit_columns,
  row_units,
  column_units,
  products,
  pieces,
  // A step is one block of K, at one place of the summed axes.
  block_depth,
  depth_blocks,
  steps,
  block_columns,
  // Offsets in the scratch memory.
  x_buffer,
  y_buffer,
  sums_buffer,
  // Bytes from one thing to the next.
  x_pitch,        ///< panels, or rows if there are few
  y_pitch,        ///< panels
  sums_pitch,     ///< rows
  piece_pitch,    ///< rows in the workspace
  group_advance,  ///< groups of x; 0 if none is used twice
  strip_advance,  ///< strips of sums; 0 if there is one step
};

inline constexpr std::array kWordNames = {"m",
                                          "n",
                                          "k",
                                          "unit_rows",
                                          "unit_columns",
                                          "row_units",
                                          "column_units",
                                          "products",
                                          "pieces",
                                          "block_depth",
                                          "depth_blocks",
                                          "steps",
                                          "block_columns",

                                          "x_buffer",
                                          "y_buffer",
                                          "sums_buffer",
                                          "x_pitch",
                                          "y_pitch",
                                          "sums_pitch",
                                          "piece_pitch",
                                          "group_advance",
                                          "strip_advance"};
static_assert(kWordNames.size() == static_cast<size_t>(Word::strip_advance) + 1);

struct CpuProductPlan {
  Product product;  ///< which may be the transposed one
  bool is_transposed = false;
  CpuProductSchedule schedule;
  std::string name;
  std::string reason;
  std::array<int64_t, kWordNames.size()> words = {};
  int64_t scratch_bytes = 0;
  int64_t workspace_bytes = 0;
  int64_t useful_threads = 1;

  int64_t& operator[](Word word) { return words[static_cast<size_t>(word)]; }
  int64_t operator[](Word word) const { return words[static_cast<size_t>(word)]; }
  int64_t units() const {
    const CpuProductPlan& plan = *this;
    return plan[Word::products] * plan[Word::pieces] * plan[Word::row_units] *
           plan[Word::column_units];
  }
};

/// The thread count shapes the units, and nothing that decides the order of a sum.
CpuProductPlan plan_cpu_product(const Product& product, const CpuTarget& target, int threads);
/// A plan in one kernel, whose units, blocks and scratch memory suit any other sizes too.
CpuProductPlan plan_open_cpu_product(const Product& product, const CpuTarget& target);

/// Of the tensors that a slot reads or writes along its last two axes, the one with the most bytes.
std::optional<size_t> main_tensor(const Slot& slot);

}  // namespace tiledag::detail::gemm
