#pragma once

// A factor's way from global memory, through shared memory, to the registers of a tensor core.

#include <tiledag/nodes/matmul/cuda/blocks.cuh>
#include <tiledag/nodes/matmul/cuda/tensor_core_instructions.cuh>

namespace matmul {

// A factor's tile in shared memory. Its lines are those of global memory, but each has its units
// of 16 bytes in another order, so that the same unit of 8 lines fills the 32 banks once.
template <class Type, class Access, int kSide>
struct SharedTile {
  static constexpr int kBytes = kSide * kTileDepth * sizeof(Type);
  static constexpr int kLineBytes = (Access::kAlongDepth ? kTileDepth : kSide) * sizeof(Type);
  static constexpr int kUnits = least(kLineBytes / 16, 8);
  // ldmatrix cannot transpose words. Plain loads take two units of 4 lines instead.
  static constexpr bool kByWords = sizeof(Type) == 4 && !Access::kAlongDepth;

  __device__ static constexpr u32 swizzle(u32 line) {
    return 16 * (kByWords ? line * kUnits / 8 * 2 % kUnits : line * kUnits / 8 % kUnits);
  }
  __device__ static constexpr u32 offset(u32 line, u32 lane) {
    return line * kLineBytes + (lane * u32(sizeof(Type)) ^ swizzle(line));
  }
  // From an offset whose line and lane have no bit in common with these. Most of the distance ends
  // up in an instruction's constant.
  __device__ static constexpr u32 moved(u32 from, u32 lines, u32 lanes) {
    const u32 distance = offset(lines, lanes), swizzled = 16 * kUnits - 16;
    return (from ^ (distance & swizzled)) + (distance & ~swizzled);
  }
};

// A feed fills one stage with the next tile: it is given each of kParts turns, and then `finish`.
template <class Slot, class Access, int kSide, bool kCopies = (Access::kCopyBytes > 0)>
struct StageFeed {
  using Type = typename Slot::Type;
  using Tile = SharedTile<Type, Access, kSide>;
  using Threads = Sweep<Access, kSide, Access::kCopyBytes / sizeof(Type)>;
  Threads sweep;
  const u8* from;
  i64 to_next_pass, to_next_tile;  // in bytes

  __device__ __forceinline__ StageFeed(const Slot& factor, int side, int depth)
      : sweep(side, depth) {
    const auto tensor = factor.at(Threads::first_on_side(), Threads::first_in_depth()).plain();
    const auto bytes = [](Index stride) { return i64(Offset(stride)) * i64(sizeof(Type)); };
    from = reinterpret_cast<const u8*>(tensor.address());
    to_next_pass = bytes(tensor.template stride<1 - Access::kAxis>()) * Threads::kLinesInPass;
    to_next_tile =
        bytes(tensor.template stride<1>()) * kTileDepth - to_next_pass * (Threads::kPasses - 1);
  }

  template <int kParts>
  __device__ __forceinline__ void take_turn(u32 stage, int part) {
    const u32 first = Tile::offset(Threads::line(), Threads::lane());
    const int lines_inside = sweep.lanes_left() > 0 ? sweep.lines_left() : 0;
#pragma unroll
    for (int pass = 0; pass < Threads::kPasses; ++pass) {
      if (pass * kParts / Threads::kPasses != part) continue;
      const int lines = pass * Threads::kLinesInPass;
      start_copy<Access::kCopyBytes>(shared_address(stage) + Tile::moved(first, lines, 0), from,
                                     lines < lines_inside);
      from += pass + 1 < Threads::kPasses ? to_next_pass : to_next_tile;
      // Or the compiler works each address out from the first, in twice the instructions.
      asm("" : "+l"(from));
    }
  }

  __device__ __forceinline__ void finish(u32) { sweep.depth_left -= kTileDepth; }
};

template <class Slot, class Access, int kSide>
struct StageFeed<Slot, Access, kSide, false> {
  using Type = typename Slot::Type;
  using Tile = SharedTile<Type, Access, kSide>;
  static constexpr int kLanes = 16 / sizeof(Type);
  RegisterFeed<Slot, Access, kSide, kLanes> feed;

  __device__ __forceinline__ StageFeed(const Slot& factor, int side, int depth)
      : feed(factor, side, depth) {}

  template <int kParts>
  __device__ __forceinline__ void take_turn(u32, int) const {}

  __device__ __forceinline__ void finish(u32 stage) {
    const u32 first = Tile::offset(feed.line(), feed.lane());
    feed.deliver([&](int lines, const Type(&lanes)[kLanes]) {
      store_shared(stage + Tile::moved(first, lines, 0), lanes);
    });
  }
};

// A warp's kWarpSide rows or columns of a tile, for one step of 32 bytes in depth. Each 16 of them
// are four blocks: the left factor's go along the side first, and the right one's into the depth.
template <class Tile, class Access, Terms kTerms, int kWarpSide, bool kIsLeft>
struct Fragments {
  static constexpr int kBlockDepth = kTerms == Terms::tf32 ? 4 : 8;
  u32 blocks[kWarpSide / 16][4];

  __device__ static constexpr int side_of(int block) {
    return 8 * (kIsLeft ? block % 2 : block / 2);
  }
  __device__ static constexpr int depth_of(int block) {
    return kBlockDepth * (kIsLeft ? block / 2 : block % 2);
  }

  // The offset that this thread reads from, for a warp that starts at `side`.
  __device__ __forceinline__ static u32 origin(int side) {
    const u32 thread = threadIdx.x % 32, block = thread / 8, line = thread % 8;
    if (Tile::kByWords) return Tile::offset(thread % 4, side + thread / 4);
    return Access::kAlongDepth ? Tile::offset(side + side_of(block) + line, depth_of(block))
                               : Tile::offset(depth_of(block) + line, side + side_of(block));
  }

  __device__ __forceinline__ void read(u32 stage, u32 origin, int step) {
    const auto offset = [&](int side, int depth) {
      return stage + (Access::kAlongDepth ? Tile::moved(origin, side, depth)
                                          : Tile::moved(origin, depth, side));
    };
    const int depth = 2 * kBlockDepth * step;
#pragma unroll
    for (int i = 0; i < kWarpSide / 16; ++i) {
      if constexpr (Tile::kByWords) {
#pragma unroll
        for (int block = 0; block < 4; ++block) {
          blocks[i][block] = *reinterpret_cast<const u32*>(
              block_memory + offset(16 * i + side_of(block), depth + depth_of(block)));
        }
      } else {
        load_blocks<!Access::kAlongDepth>(blocks[i], shared_address(offset(16 * i, depth)));
      }
    }
  }

  __device__ __forceinline__ void round() {
    if constexpr (kTerms == Terms::tf32) {
#pragma unroll
      for (int i = 0; i < kWarpSide / 4; ++i) round_to_tf32(blocks[i / 4][i % 4]);
    }
  }
};

}  // namespace matmul
