#include <tiledag/nodes/matmul/cuda/tiles.h>

#include <algorithm>
#include <vector>

#include <tiledag/codegen/cuda/node_source.h>
#include <tiledag/dag/shapes/layout.h>

namespace tiledag::detail::gemm {
namespace {

// What a thread can spare for loads in flight, beside its sums and fragments.
constexpr int kMostFeedRegisters = 64;
constexpr int64_t kMostFewRows = 8;

// Kernels count a piece in an int.
constexpr int64_t kLongestPiece = int64_t{1} << 30;
constexpr int64_t kMostDepthPieces = 1024;
constexpr int kLeastTilesInPiece = 4;
// Guesses: filling the pipeline and storing, as a depth; a second launch; a partial sum's way to
// memory and back.
constexpr int kTilesOfOverhead = 2;
constexpr double kClocksOfLaunch = 5000;
constexpr double kClocksOfPartial = 0.4;

int feed_registers(const CudaProduct& slots, const CudaTile& tile) {
  const auto of_factor = [&](const CudaFactor& factor, int side) {
    return factor.registers_for(tile.lanes) * side * tile.depth / tile.lanes / tile.threads;
  };
  return of_factor(slots.left, tile.rows) + of_factor(slots.right, tile.columns);
}

// A line of 128 bytes in depth halves the barriers; one of 64 halves the memory.
CudaTile with_pipeline(CudaTile tile, const CudaProduct& slots, const GpuTarget& target) {
  const int size = size_of(*slots.terms);
  const bool copies = slots.left.copy_bytes > 0 || slots.right.copy_bytes > 0;
  const int least_stages = copies ? 3 : 2;
  const int lines = tile.rows + tile.columns;
  tile.kind = CudaTile::tensor_cores;
  tile.threads = 32 * (tile.rows / tile.warp_rows) * (tile.columns / tile.warp_columns);
  tile.lanes = 16 / size;
  tile.depth = 128 / size;
  const bool is_too_large = least_stages * lines * 128 > target.shared_bytes ||
                            feed_registers(slots, tile) > kMostFeedRegisters;
  const bool halves_feed_every_thread = tile.rows * 64 >= tile.threads * 16;
  if (is_too_large && halves_feed_every_thread) tile.depth /= 2;
  const int stage_bytes = lines * tile.depth * size;
  const int room = target.shared_bytes / tile.busy_blocks / stage_bytes;
  tile.stages = copies ? std::clamp(room, least_stages, 4) : least_stages;
  tile.shared_bytes = tile.stages * stage_bytes;
  return tile;
}

std::vector<CudaTile> tensor_core_tiles(const Product& product, const CudaProduct& slots,
                                        const GpuTarget& target) {
  std::vector<CudaTile> tiles;
  const auto add = [&](int rows, int columns, int warp_rows, int warp_columns, int busy, int rate) {
    tiles.push_back(with_pipeline({.rows = rows,
                                   .columns = columns,
                                   .warp_rows = warp_rows,
                                   .warp_columns = warp_columns,
                                   .busy_blocks = busy,
                                   .rate = rate * 2 / size_of(*slots.terms)},
                                  slots, target));
  };
  if (product.m <= kThinTileRows) {
    add(kThinTileRows, 128, kThinTileRows, 32, 2, 100);
    if (feed_registers(slots, tiles[0]) > kMostFeedRegisters) {
      tiles.clear();
      add(kThinTileRows, 64, kThinTileRows, 32, 8, 100);
    }
    return tiles;
  }
  // Its sums and fragments leave no registers for any other feed.
  if (slots.left.copy_bytes == 16 && slots.right.copy_bytes == 16) add(128, 256, 64, 64, 1, 1200);
  add(128, 128, 64, 32, 1, 950);
  add(64, 64, 32, 32, 2, 600);
  return tiles;
}

CudaTile few_rows_tile(const Product& product, const CudaProduct& slots) {
  CudaTile tile = {.kind = CudaTile::few_rows, .rows = product.m == 1 ? 1 : 4, .busy_blocks = 4};
  const Operand* streamed = slots.right.slot.largest_operand();
  const bool is_narrow = streamed != nullptr && size_of(streamed->dtype) <= 2 &&
                         8 * slots.right.registers_for(8) <= kMostFeedRegisters;
  tile.lanes = is_narrow && product.dtype == DType::f32 ? 8 : 4;
  // Along k, a team of four warps needs no second launch to keep the GPU busy.
  const bool has_large_teams = slots.right.along_depth && product.k >= 128 * tile.lanes;
  const int teams = has_large_teams ? 2 : 8;
  tile.columns = teams * tile.lanes;
  tile.depth = tile.threads / teams * tile.lanes;
  tile.rate = tile.rows * tile.lanes;
  return tile;
}

std::vector<CudaTile> register_tiles(const Product& product, const CudaProduct& slots) {
  const int lanes = 16 / size_of(product.dtype);
  const auto square = [&](int side, int busy, int rate) {
    return CudaTile{.rows = side,
                    .columns = side,
                    .depth = 4 * lanes,
                    .lanes = lanes,
                    .stages = 2,
                    .shared_bytes = 2 * 2 * side * 64,
                    .busy_blocks = busy,
                    .rate = rate * lanes / 4};
  };
  CudaTile large = square(128, 1, 110);
  // Two blocks have 128 registers for each thread, which only plain, aligned f32 gets by with.
  const auto is_light = [](const CudaFactor& factor) {
    return factor.slot.plain_operand() && factor.extent_of_vectors() % 4 == 0 &&
           row_alignment(*factor.slot.largest_operand(), factor.along_depth ? 1 : 0) == 16;
  };
  if (lanes == 4 && is_light(slots.left) && is_light(slots.right)) {
    large.resident_blocks = 2;
  }
  return {large, square(64, 2, 75)};
}

// About `pieces` of them: the summed axes are cut first, and then k.
CudaTiling tiling_in_pieces(const Product& product, const CudaTile& tile, int64_t pieces) {
  const int64_t summed = element_count(product.summed);
  CudaTiling tiling = {tile};
  tiling.tiles = element_count(product.batch) * ceil_div(product.m, tile.rows) *
                 ceil_div(product.n, tile.columns);
  tiling.summed_in_piece = std::min(ceil_div(summed, pieces), kLongestPiece);
  const int64_t depth = ceil_div(product.k, std::max<int64_t>(pieces / summed, 1));
  tiling.depth_in_piece = round_up(std::min(depth, kLongestPiece), tile.depth);
  tiling.depth_pieces = ceil_div(product.k, tiling.depth_in_piece);
  tiling.pieces = tiling.depth_pieces * ceil_div(summed, tiling.summed_in_piece);
  return tiling;
}

double guessed_clocks(const CudaTiling& tiling, int multiprocessors) {
  const CudaTile& tile = tiling.tile;
  const auto turns = static_cast<double>(
      std::max<int64_t>(ceil_div(tiling.tiles * tiling.pieces, multiprocessors), tile.busy_blocks));
  const double depth = static_cast<double>(tiling.summed_in_piece) *
                       static_cast<double>(tiling.depth_in_piece + kTilesOfOverhead * tile.depth);
  const double elements = turns * tile.rows * tile.columns;
  return elements * depth / tile.rate +
         (tiling.pieces > 1 ? kClocksOfLaunch + elements * kClocksOfPartial : 0);
}

}  // namespace

CudaTiling choose_cuda_tiling(const Product& product, const CudaProduct& slots,
                              const GpuTarget& target) {
  const std::vector<CudaTile> tiles = slots.terms ? tensor_core_tiles(product, slots, target)
                                      : product.m <= kMostFewRows
                                          ? std::vector{few_rows_tile(product, slots)}
                                          : register_tiles(product, slots);
  std::vector<CudaTiling> tilings;
  for (const CudaTile& tile : tiles) {
    if (tile.columns == target.product_columns ||
        (tiles.size() == 1 && target.product_pieces > 0)) {
      return tiling_in_pieces(product, tile, std::max(target.product_pieces, 1));
    }
    tilings.push_back(tiling_in_pieces(product, tile, 1));
    const double depth_tiles = static_cast<double>(element_count(product.summed)) *
                               static_cast<double>(ceil_div(product.k, tile.depth));
    const auto worthwhile = static_cast<int64_t>(
        std::min(depth_tiles / kLeastTilesInPiece, static_cast<double>(kMostDepthPieces)));
    // No more pieces than fill the GPU once, which bounds the workspace.
    const int64_t pieces =
        std::min(worthwhile, target.multiprocessors * tile.busy_blocks / tilings.back().tiles);
    if (pieces > 1) tilings.push_back(tiling_in_pieces(product, tile, pieces));
  }
  return *std::ranges::min_element(tilings, {}, [&](const CudaTiling& tiling) {
    return guessed_clocks(tiling, target.multiprocessors);
  });
}

}  // namespace tiledag::detail::gemm
