// Moves, logic, shifts and bit fields.
#include <algorithm>

#include "instructions/decode.h"
#include "instructions/lanewise.h"

namespace cuda_sim {
namespace {

constexpr u64 low_ones(u64 count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }

Mode bit_mode(Statement& s) {
  const Type type = s.take_type();
  s.require(!type.is_float() && type.count == 1 && type.bits != 8);
  return {.type = type};
}

void unpack_parts(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const int part_bits = instruction.mode.from.bits;
  const Lanes whole = warp[instruction.input(0)];
  for (int i = 0; i < instruction.outputs; ++i) {
    Lanes& part = warp[instruction.slots[i]];
    for_each_lane(lanes, [&](int lane) { part[lane] = whole[lane] >> (i * part_bits); });
  }
}

void decode_mov(Statement& s) {
  Mode mode{.type = s.take_type()};
  const size_t outputs = s.operand(0).items.size(), inputs = s.operand(1).items.size();
  if (outputs + inputs == 0) {
    // The address of a variable or a special register may go to a register of either width.
    s.emit(lanewise([](Mode, u64 a) { return a; }), mode, {s.destination()},
           {s.source(1, s.operand(1).writable || s.operand(1).kind == Operand::kLiteral ? mode.type
                                                                                        : kU32)});
    return;
  }
  const size_t parts = outputs + inputs;
  s.require(outputs * inputs == 0 && (parts == 2 || parts == 4) && mode.type.bits >= 8 * parts);
  mode.from = {Type::kBits, static_cast<uint8_t>(mode.type.bits / parts)};
  if (outputs > 0) {
    s.emit(unpack_parts, mode, s.destinations(), {s.source(1, mode.type)});
    return;
  }
  constexpr auto kJoin = [](Mode m, u64 low, u64 high) {
    return zero_extend(low, m.from.bits) | high << m.from.bits;
  };
  Statement::Slots slots = s.sources(1, mode.from);
  if (parts == 4) {
    slots = {s.compute(lanewise(kJoin), mode, {slots[0], slots[1]}),
             s.compute(lanewise(kJoin), mode, {slots[2], slots[3]})};
    mode.from.bits *= 2;
  }
  s.emit(lanewise(kJoin), mode, {s.destination()}, slots);
}

// An opcode that has nothing to decode but its type.
template <int kArity, class F>
constexpr Opcode plain(std::string_view name, F /*function*/) {
  return {name, [](Statement& s) { s.emit_simple(lanewise(F()), bit_mode(s), kArity); }};
}

// The same, where the operands after the first `kValues` are 32-bit positions and lengths.
template <int kValues, int kArity, class F>
constexpr Opcode positional(std::string_view name, F /*function*/) {
  return {name, [](Statement& s) {
            const Mode mode = bit_mode(s);
            Statement::Slots inputs;
            for (int i = 1; i <= kArity; ++i) {
              inputs.push_back(s.source(i, i <= kValues ? mode.type : kU32));
            }
            s.emit(lanewise(F()), mode, {s.destination()}, inputs);
          }};
}

constexpr auto kShiftLeft = [](Mode, u64 a, u64 count) {
  return static_cast<uint32_t>(count) < 64 ? a << (count & 63) : 0;
};

constexpr auto kShiftRight = [](Mode m, u64 a, u64 wide_count) -> u64 {
  const auto count = static_cast<uint32_t>(wide_count);
  if (m.type.is_signed()) return sign_extend(a, m.type.bits) >> std::min(count, 63U);
  return count < 64 ? zero_extend(a, m.type.bits) >> count : 0;
};

constexpr auto kExtractField = [](Mode m, u64 a, u64 position, u64 length) -> u64 {
  position &= 0xFF;
  length &= 0xFF;
  if (length == 0) return 0;
  const Type field{m.type.kind, static_cast<uint8_t>(std::min<u64>(length, 64))};
  return field.extend(kShiftRight(m, a, position));
};

constexpr auto kInsertField = [](Mode m, u64 field, u64 base, u64 position, u64 length) {
  const u64 mask = kShiftLeft(m, low_ones(length & 0xFF), position & 0xFF);
  return (base & ~mask) | (kShiftLeft(m, field, position & 0xFF) & mask);
};

constexpr auto kReverseBits = [](Mode m, u64 a) {
  u64 reversed = 0;
  for (int i = 0; i < m.type.bits; ++i) reversed = reversed << 1 | (a >> i & 1);
  return reversed;
};

constexpr auto kLookUpTable = [](Mode, u64 a, u64 b, u64 c, u64 table) {
  u64 result = 0;
  for (int row = 0; row < 8; ++row) {
    const u64 term =
        ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
    result |= term & (0 - (table >> row & 1));
  }
  return result;
};

void decode_bfind(Statement& s) {
  Mode mode = bit_mode(s);
  mode.variant = s.take("shiftamt") ? 1 : 0;
  s.emit_simple(lanewise([](Mode m, u64 a) -> u64 {
                  a = m.type.extend(a);
                  if (m.type.is_signed() && a >> 63 != 0) a = ~a;
                  if (a == 0) return ~u64{0};
                  const int top = 63 - std::countl_zero(a);
                  return m.variant == 1 ? m.type.bits - 1 - top : top;
                }),
                mode, 1);
}

u64 limit_count(Mode m, u64 count) {
  return m.saturate ? std::min<u64>(zero_extend(count, 32), 32) : count & 31;
}

Mode clamping_mode(Statement& s) {
  Mode mode = bit_mode(s);
  s.require(mode.type.bits == 32);
  mode.saturate = s.take_one({"wrap", "clamp"}) == 1;
  return mode;
}

void decode_funnel_shift(Statement& s) {
  Mode mode = clamping_mode(s);
  mode.variant = s.take_one({"l", "r"});
  s.emit_simple(lanewise([](Mode m, u64 low, u64 high, u64 count) {
                  const u64 both = high << 32 | zero_extend(low, 32);
                  return both >>
                         (m.variant == 1 ? limit_count(m, count) : 32 - limit_count(m, count));
                }),
                mode, 3);
}

void decode_bmsk(Statement& s) {
  s.emit_simple(lanewise([](Mode m, u64 position, u64 width) {
                  return low_ones(limit_count(m, width)) << limit_count(m, position);
                }),
                clamping_mode(s), 2);
}

void decode_szext(Statement& s) {
  s.emit_simple(lanewise([](Mode m, u64 a, u64 width) {
                  return kExtractField(m, a, 0, limit_count(m, width));
                }),
                clamping_mode(s), 2);
}

void decode_prmt(Statement& s) {
  // Each named mode is four selectors, chosen by the two low bits of the operand.
  static constexpr uint16_t kSelectors[][4] = {
      {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
      {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
      {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
  Mode mode = bit_mode(s);
  mode.variant = 1 + s.take_any({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
  s.emit_simple(lanewise([](Mode m, u64 a, u64 b, u64 selector) {
                  if (m.variant > 0) selector = kSelectors[m.variant - 1][selector & 3];
                  const u64 bytes = b << 32 | zero_extend(a, 32);
                  u64 result = 0;
                  for (int i = 0; i < 4; ++i, selector >>= 4) {
                    const u64 byte = bytes >> (selector & 7) * 8 & 0xFF;
                    result |= ((selector & 8) != 0 ? (byte >> 7) * 0xFF : byte) << (8 * i);
                  }
                  return result;
                }),
                mode, 3);
}

}  // namespace

Opcodes bit_opcodes() {
  static constexpr Opcode kOpcodes[] = {
      {"mov", decode_mov},
      plain<2>("and", [](Mode, u64 a, u64 b) { return a & b; }),
      plain<2>("or", [](Mode, u64 a, u64 b) { return a | b; }),
      plain<2>("xor", [](Mode, u64 a, u64 b) { return a ^ b; }),
      plain<1>("not", [](Mode, u64 a) { return ~a; }),
      plain<1>("cnot", [](Mode m, u64 a) { return zero_extend(a, m.type.bits) == 0; }),
      plain<1>("popc", [](Mode m, u64 a) { return std::popcount(zero_extend(a, m.type.bits)); }),
      plain<1>(
          "clz",
          [](Mode m, u64 a) { return m.type.bits - std::bit_width(zero_extend(a, m.type.bits)); }),
      plain<1>("brev", kReverseBits),
      plain<4>("lop3", kLookUpTable),
      positional<1, 2>("shl", kShiftLeft),
      positional<1, 2>("shr", kShiftRight),
      positional<1, 3>("bfe", kExtractField),
      positional<2, 4>("bfi", kInsertField),
      {"bfind", decode_bfind},
      {"shf", decode_funnel_shift},
      {"bmsk", decode_bmsk},
      {"szext", decode_szext},
      {"prmt", decode_prmt}};
  return kOpcodes;
}

}  // namespace cuda_sim
