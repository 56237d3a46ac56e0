// A kernel after decoding: a flat list of instructions over numbered slots, with calls inlined.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cuda_sim {

using u64 = uint64_t;
using LaneMask = uint32_t;
constexpr int kWarpSize = 32;
constexpr LaneMask kAllLanes = ~LaneMask{0};

template <class F>
void for_each_lane(LaneMask lanes, F visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

// A register, constant or special register: 64 bits for each lane. The bits above a value's width
// are arbitrary, so an instruction that they would affect must drop them. A predicate is bit 0.
using Slot = uint32_t;
constexpr Slot kNoSlot = ~Slot{0};

constexpr u64 zero_extend(u64 value, int bits) { return value << (64 - bits) >> (64 - bits); }
constexpr int64_t sign_extend(u64 value, int bits) {
  return static_cast<int64_t>(value << (64 - bits)) >> (64 - bits);
}

struct Type {
  enum Kind : uint8_t { kBits, kUnsigned, kSigned, kPredicate, kIeee, kBrain, kTf32, kE4m3, kE5m2 };
  Kind kind = kBits;
  uint8_t bits = 0;   // of one element
  uint8_t count = 1;  // 2 for packed types such as f16x2

  static std::optional<Type> named(std::string_view name);
  bool operator==(const Type&) const = default;
  bool is_float() const { return kind >= kIeee; }
  bool is_signed() const { return kind == kSigned; }
  int bytes() const { return bits * count / 8; }
  Type element() const { return {kind, bits, 1}; }
  u64 extend(u64 value) const {
    return is_signed() ? static_cast<u64>(sign_extend(value, bits))
                       : zero_extend(value, bits * count);
  }
};

constexpr Type kPred{Type::kPredicate, 1}, kU32{Type::kUnsigned, 32}, kU64{Type::kUnsigned, 64};
constexpr Type kF16{Type::kIeee, 16}, kF32{Type::kIeee, 32}, kF64{Type::kIeee, 64};
constexpr Type kBf16{Type::kBrain, 16};

enum class Rounding : uint8_t { kNearestEven, kTowardZero, kDown, kUp, kNearestAway };

// kCallParam is local memory that holds a call's arguments, which a GPU would keep in registers.
enum class Space : uint8_t { kGeneric, kGlobal, kConst, kShared, kLocal, kParam, kCallParam };

// Shared, parameter and local addresses are disjoint ranges of 32 bits. Adding kWindow makes one
// generic. Global and constant addresses are generic already.
constexpr u64 kWindow = u64{0xA0} << 48;
constexpr u64 kParamBase = 0x4000'0000, kLocalBase = 0x5000'0000;
constexpr int kSharedStrideLog2 = 19;  // shared variables lie far apart, so that overruns show

constexpr Space space_of_generic(u64 address) {
  address -= kWindow;
  if (address >> 32 != 0) return Space::kGlobal;
  return address >= kLocalBase   ? Space::kLocal
         : address >= kParamBase ? Space::kParam
                                 : Space::kShared;
}

// An instruction's modifiers.
struct Mode {
  Type type = {};
  Type from = {};  // the source type, where it differs
  Rounding rounding = Rounding::kNearestEven;
  Space space = Space::kGeneric;
  uint8_t variant = 0;  // which member of a family; each family gives its own meaning
  bool ftz = false;
  bool saturate = false;
  bool finite = false;
  bool relu = false;
  bool aligned = false;  // a barrier that a warp's lanes must reach at one instruction
  bool strong = false;   // an atomic, volatile or ordered access, which may overlap another such
};

enum class Flow : uint8_t {
  kNext,
  kBranch,
  kExit,
  kCollective,   // runs once the lanes in its last operand have all reached it
  kWarpBarrier,  // the same, but the lanes may be at different instructions
  kBarrier,      // operands: barrier, thread count or 0, and a predicate to reduce
  kArrive,
};

struct Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&, LaneMask);

struct Instruction {
  Handler run = nullptr;
  uint32_t rank = 0;  // of diverged lanes, those at the lowest rank run first
  Slot guard = kNoSlot;
  bool guard_negated = false;
  Flow flow = Flow::kNext;
  bool counted = false;  // false for the extra steps that one PTX instruction is split into
  uint8_t outputs = 0;
  uint8_t operands = 0;
  Mode mode;
  std::array<Slot, 15> slots{};  // outputs, then inputs
  uint32_t target = 0;
  int line = 0;
  int64_t offset = 0;
  Handler inner = nullptr;  // what a wrapping handler calls

  Slot input(int index) const { return slots[outputs + index]; }
};

using Dim3 = std::array<uint32_t, 3>;
constexpr u64 volume(Dim3 size) { return u64{size[0]} * size[1] * size[2]; }

// What a special register can depend on.
struct ThreadPlace {
  Dim3 grid, block, block_index, thread_index;
  uint32_t thread, dynamic_shared_bytes;
};

// What a block may have without asking, and the most that may be static.
constexpr int kDefaultSharedBytes = 48 << 10;

struct Kernel {
  struct Range {
    uint32_t start, size;
  };
  struct Constant {
    Slot slot;
    u64 value;
  };
  struct Special {
    Slot slot;
    uint32_t (*read)(const ThreadPlace&, int axis);
    int axis;
    bool uniform;  // the same for all of a warp
  };

  std::string name;
  std::vector<Instruction> code;
  uint32_t slot_count = 0;
  std::vector<Constant> constants;
  std::vector<Special> specials;
  std::vector<Range> params;
  std::vector<Range> shared;  // the first is the dynamic array, whose size the launch gives
  uint32_t param_bytes = 0, shared_bytes = 0, frame_bytes = 0, local_bytes = 0;
  uint32_t max_threads = 1024;
  std::optional<Dim3> required_block;
};

}  // namespace cuda_sim
