// Integer arithmetic. One handler serves every width and signedness, which it reads from the Mode.
#include <algorithm>

#include "control.h"
#include "instructions/decode.h"
#include "instructions/lanewise.h"

namespace cuda_sim {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

Int128 exact(Type type, u64 value) {
  return type.is_signed() ? Int128{sign_extend(value, type.bits)}
                          : Int128{zero_extend(value, type.bits)};
}

u64 saturate_s32(Int128 value) {
  return static_cast<u64>(std::clamp<Int128>(value, INT32_MIN, INT32_MAX));
}

bool is_less(Type type, u64 a, u64 b) {
  const u64 flip = type.is_signed() ? u64{1} << 63 : 0;
  return ((a << (64 - type.bits)) ^ flip) < ((b << (64 - type.bits)) ^ flip);
}

Mode integer_mode(Statement& s, bool may_be_packed = false) {
  const Type type = s.take_type();
  s.require((type.kind == Type::kSigned || type.kind == Type::kUnsigned) && type.bits >= 16 &&
            (may_be_packed || type.count == 1));
  if (type.count == 2) s.require_sm(90);
  return {.type = type};
}

Mode signed_mode(Statement& s) {
  const Mode mode = integer_mode(s);
  s.require(mode.type.is_signed());
  return mode;
}

// Outputs: the result and the carry. Inputs: a, b and the carry. Variant 1 subtracts.
void add_with_carry(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const int bits = instruction.mode.type.bits;
  for_each_lane(lanes, [&](int lane) {
    const Uint128 a = zero_extend(warp[instruction.input(0)][lane], bits);
    const Uint128 b = Uint128{zero_extend(warp[instruction.input(1)][lane], bits)} +
                      (warp[instruction.input(2)][lane] & 1);
    const Uint128 result = instruction.mode.variant == 1 ? a - b : a + b;
    warp[instruction.slots[0]][lane] = static_cast<u64>(result);
    warp[instruction.slots[1]][lane] = static_cast<u64>(result >> bits) & 1;
  });
}

// Ends add, sub and mad, and their forms with a carry.
void emit_sum(Statement& s, Mode mode, Slot a, Slot b) {
  const bool subtracts = s.opcode().starts_with("sub");
  const bool carry_in = s.opcode().ends_with('c'), carry_out = s.take("cc");
  mode.variant = subtracts ? 1 : 0;
  if (carry_in || carry_out) {
    s.emit(add_with_carry, mode, {s.destination(), carry_out ? s.carry() : s.temporary()},
           {a, b, carry_in ? s.carry() : s.constant(0)});
    return;
  }
  Handler run = subtracts ? lanewise([](Mode, u64 x, u64 y) { return x - y; })
                          : lanewise([](Mode, u64 x, u64 y) { return x + y; });
  if (s.take("sat")) {
    s.require(mode.type == Type{Type::kSigned, 32});
    run = lanewise([](Mode m, u64 x, u64 y) {
      return saturate_s32(exact(m.type, x) + (m.variant == 1 ? -1 : 1) * exact(m.type, y));
    });
  } else if (mode.type.count == 2) {
    s.require(!subtracts);
    run = elementwise([](Mode, u64 x, u64 y, u64) { return x + y; });
  }
  s.emit(run, mode, {s.destination()}, {a, b});
}

void decode_integer_sum(Statement& s) {
  const Mode mode = integer_mode(s, true);
  emit_sum(s, mode, s.source(1, mode.type), s.source(2, mode.type));
}

void decode_integer_product(Statement& s) {
  static constexpr Handler kParts[] = {
      lanewise([](Mode, u64 a, u64 b) { return a * b; }), lanewise([](Mode m, u64 a, u64 b) {
        const Uint128 product = static_cast<Uint128>(exact(m.type, a)) * exact(m.type, b);
        return static_cast<u64>(product >> m.type.bits);
      }),
      lanewise([](Mode m, u64 a, u64 b) { return m.type.extend(a) * m.type.extend(b); })};
  const Mode mode = integer_mode(s);
  const int part = s.take_one({"lo", "hi", "wide"});
  s.require(part != 2 || mode.type.bits < 64);
  Handler run = kParts[part];
  if (s.opcode().ends_with("24")) {
    s.require(part == 0 && mode.type.bits == 32);
    run = lanewise([](Mode m, u64 a, u64 b) {
      m.type.bits = 24;
      return m.type.extend(a) * m.type.extend(b);
    });
  }
  if (s.opcode().starts_with("mul")) {
    s.emit_simple(run, mode, 2);
    return;
  }
  const Slot product = s.compute(run, mode, {s.source(1, mode.type), s.source(2, mode.type)});
  emit_sum(s, mode, product, s.source(3, mode.type));
}

void count_integer_division(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  ++warp.counters->integer_divisions;
  instruction.inner(warp, instruction, lanes);
}

// Division by zero is unspecified. It gives all ones here, so that no test comes to rely on a zero.
void decode_integer_division(Statement& s) {
  Mode mode = integer_mode(s);
  mode.variant = s.opcode() == "rem" ? 1 : 0;
  s.emit_simple(count_integer_division, mode, 2).inner = lanewise([](Mode m, u64 a, u64 b) {
    const Int128 x = exact(m.type, a), y = exact(m.type, b);
    return y == 0 ? ~u64{0} : static_cast<u64>(m.variant == 1 ? x % y : x / y);
  });
}

void decode_integer_extreme(Statement& s) {
  Mode mode = integer_mode(s, true);
  mode.variant = s.opcode() == "max" ? 1 : 0;
  mode.relu = mode.type.is_signed() && mode.type.bytes() == 4 && s.take("relu");
  if (mode.relu) s.require_sm(90);
  constexpr auto kChoose = [](Mode m, u64 a, u64 b, u64) {
    const u64 chosen = is_less(m.type, a, b) == (m.variant == 1) ? b : a;
    return m.relu && is_less(m.type, chosen, 0) ? 0 : chosen;
  };
  s.emit_simple(mode.type.count == 1 ? lanewise(kChoose) : elementwise(kChoose), mode, 2);
}

void decode_integer_abs(Statement& s) {
  s.emit_simple(lanewise([](Mode m, u64 a) { return is_less(m.type, a, 0) ? 0 - a : a; }),
                signed_mode(s), 1);
}

void decode_integer_neg(Statement& s) {
  s.emit_simple(lanewise([](Mode, u64 a) { return 0 - a; }), signed_mode(s), 1);
}

void decode_sad(Statement& s) {
  s.emit_simple(lanewise([](Mode m, u64 a, u64 b, u64 c) {
                  return c + (is_less(m.type, a, b) ? b - a : a - b);
                }),
                integer_mode(s), 3);
}

// dp4a multiplies four pairs of bytes. dp2a multiplies two halves of a by two bytes of b.
void decode_dot_product(Statement& s) {
  Mode mode = integer_mode(s);
  mode.from = s.take_type();
  mode.variant = s.opcode() == "dp4a" ? 2 : s.take_one({"lo", "hi"});
  s.emit_simple(lanewise([](Mode m, u64 a, u64 b, u64 sum) {
                  const Type left{m.type.kind, static_cast<uint8_t>(m.variant == 2 ? 8 : 16)};
                  const Type right{m.from.kind, 8};
                  if (m.variant == 1) b >>= 16;
                  for (int i = 0; i < 32 / left.bits; ++i) {
                    sum += left.extend(a >> (i * left.bits)) * right.extend(b >> (i * 8));
                  }
                  return sum;
                }),
                mode, 3);
}

}  // namespace

Opcodes integer_opcodes() {
  static constexpr Opcode kOpcodes[] = {
      {"add", decode_integer_sum},       {"addc", decode_integer_sum},
      {"sub", decode_integer_sum},       {"subc", decode_integer_sum},
      {"mul", decode_integer_product},   {"mul24", decode_integer_product},
      {"mad", decode_integer_product},   {"madc", decode_integer_product},
      {"mad24", decode_integer_product}, {"div", decode_integer_division},
      {"rem", decode_integer_division},  {"min", decode_integer_extreme},
      {"max", decode_integer_extreme},   {"abs", decode_integer_abs},
      {"neg", decode_integer_neg},       {"sad", decode_sad},
      {"dp4a", decode_dot_product},      {"dp2a", decode_dot_product}};
  return kOpcodes;
}

}  // namespace cuda_sim
