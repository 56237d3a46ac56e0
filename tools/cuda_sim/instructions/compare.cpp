// Comparisons and selection.
#include "instructions/decode.h"
#include "instructions/float_format.h"
#include "instructions/lanewise.h"

namespace cuda_sim {
namespace {

// A comparison's variant is the set of outcomes that satisfy it.
enum Outcome : uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

template <class T>
u64 satisfies(Mode m, T a, T b) {
  const int outcome = (a < b ? kLess : 0) | (a == b ? kEqual : 0) | (a > b ? kGreater : 0);
  return (m.variant & (outcome == 0 ? kUnordered : outcome)) != 0;
}

Handler comparison(Mode mode) {
  if (mode.type == kF32 && !mode.ftz) {
    return lanewise([](Mode m, u64 a, u64 b) { return satisfies(m, as_f32(a), as_f32(b)); });
  }
  if (mode.type.is_float()) {
    return lanewise([](Mode m, u64 a, u64 b) {
      return satisfies(m, float_value(m.type, a, m.ftz), float_value(m.type, b, m.ftz));
    });
  }
  return lanewise([](Mode m, u64 a, u64 b) -> u64 {
    const u64 flip = m.type.is_signed() ? u64{1} << 63 : 0;
    const u64 x = (a << (64 - m.type.bits)) ^ flip, y = (b << (64 - m.type.bits)) ^ flip;
    return m.variant >> (static_cast<int>(x >= y) + static_cast<int>(x > y)) & 1;
  });
}

constexpr Handler kSelect = lanewise(
    [](Mode, u64 a, u64 b, u64 predicate) { return b ^ ((a ^ b) & (0 - (predicate & 1))); });

Mode comparison_mode(Statement& s) {
  Mode mode{.type = s.take_type()};
  mode.ftz = s.take("ftz");
  if (mode.type.kind == Type::kBrain) s.require_sm(90);
  // Listed so that a name's position, counted from 1, is its set of outcomes.
  int outcomes = 1 + s.take_any({"lt", "eq", "le", "gt", "ne", "ge"});
  if (outcomes == 0 && mode.type.is_float()) {
    outcomes = 7 + s.take_one({"num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  } else if (outcomes == 0) {
    s.require(!mode.type.is_signed());
    outcomes = 1 + s.take_one({"lo", "eq", "ls", "hi", "ne", "hs"});
  }
  mode.variant = static_cast<uint8_t>(outcomes);
  return mode;
}

// The one or two predicates of setp and set. The second is the high element's result for a packed
// type, and otherwise the opposite of the first.
Statement::Slots emit_predicates(Statement& s, Mode mode, size_t count) {
  static constexpr Handler kCombine[] = {lanewise([](Mode, u64 a, u64 b) { return a & b; }),
                                         lanewise([](Mode, u64 a, u64 b) { return a | b; }),
                                         lanewise([](Mode, u64 a, u64 b) { return a ^ b; })};
  const Slot a = s.source(1, mode.type), b = s.source(2, mode.type);
  Statement::Slots results{s.compute(comparison(mode), mode, {a, b})};
  if (count == 2 && mode.type.count == 2) {
    const Handler high = lanewise([](Mode, u64 x) { return x >> 16; });
    results.push_back(
        s.compute(comparison(mode), mode, {s.compute(high, {}, {a}), s.compute(high, {}, {b})}));
  } else if (count == 2) {
    results.push_back(s.compute(kCombine[2], {}, {results[0], s.constant(1)}));
  }
  if (const int operation = s.take_any({"and", "or", "xor"}); operation >= 0) {
    const Slot other = s.source(3, kPred);
    for (Slot& result : results) result = s.compute(kCombine[operation], {}, {result, other});
  }
  return results;
}

void decode_setp(Statement& s) {
  const Mode mode = comparison_mode(s);
  const Statement::Slots outputs = s.destinations();
  if (outputs.size() == 1 && s.operand_count() == 3) {
    s.emit_simple(comparison(mode), mode, 2);
    return;
  }
  // One step writes both, since either may be this instruction's own guard.
  const Handler copy = [](Warp& warp, const Instruction& instruction, LaneMask lanes) {
    for (int i = 0; i < instruction.outputs; ++i) {
      const Lanes& from = warp[instruction.input(i)];
      for_each_lane(lanes, [&](int lane) { warp[instruction.slots[i]][lane] = from[lane]; });
    }
  };
  s.require(outputs.size() <= 2);
  s.emit(copy, {}, outputs, emit_predicates(s, mode, outputs.size()));
}

void decode_set(Statement& s) {
  const Type result = s.take_type();
  if (result.kind == Type::kBrain) s.require_sm(90);
  const Mode mode = comparison_mode(s);
  const u64 truth = result.is_float() ? round_float({.type = result}, 1) : ~u64{0};
  const Statement::Slots tests = emit_predicates(s, mode, mode.type.count);
  const Slot zero = s.constant(0);
  if (tests.size() == 1) {
    s.emit(kSelect, {}, {s.destination()}, {s.constant(truth), zero, tests[0]});
    return;
  }
  s.emit(lanewise([](Mode, u64 low, u64 high, u64 one) {
           return (low & 1) * one | (high & 1) * one << 16;
         }),
         {}, {s.destination()}, {tests[0], tests[1], s.constant(truth & 0xFFFF)});
}

void decode_selp(Statement& s) {
  const Type type = s.take_type();
  s.emit(kSelect, {}, {s.destination()},
         {s.source(1, type), s.source(2, type), s.source(3, kPred)});
}

void decode_slct(Statement& s) {
  const Type type = s.take_type();
  const Mode mode{.type = s.take_type(), .variant = kEqual | kGreater, .ftz = s.take("ftz")};
  const Slot first = s.compute(comparison(mode), mode, {s.source(3, mode.type), s.constant(0)});
  s.emit(kSelect, {}, {s.destination()}, {s.source(1, type), s.source(2, type), first});
}

}  // namespace

Slot emit_equal_u32(Statement& statement, Slot a, Slot b) {
  const Mode mode{.type = kU32, .variant = kEqual};
  return statement.compute(comparison(mode), mode, {a, b});
}

Opcodes compare_opcodes() {
  static constexpr Opcode kOpcodes[] = {
      {"setp", decode_setp}, {"set", decode_set}, {"selp", decode_selp}, {"slct", decode_slct}};
  return kOpcodes;
}

}  // namespace cuda_sim
