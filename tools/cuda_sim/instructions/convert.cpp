// cvt, between every pair of types and in every rounding mode.
#include <algorithm>

#include "instructions/decode.h"
#include "instructions/float_format.h"
#include "instructions/lanewise.h"

namespace cuda_sim {
namespace {

u64 highest_of(Type type) { return ~u64{0} >> (64 - type.bits + (type.is_signed() ? 1 : 0)); }
int64_t lowest_of(Type type) {
  return type.is_signed() ? ~static_cast<int64_t>(highest_of(type)) : 0;
}

u64 clamp_integer(Type to, Type from, u64 a) {
  const auto value = static_cast<int64_t>(from.extend(a));
  if (from.is_signed() && value < 0) return std::max(value, lowest_of(to));
  return std::min(static_cast<u64>(value), highest_of(to));
}

double to_whole(Rounding rounding, double x) {
  switch (rounding) {
    case Rounding::kTowardZero: return std::trunc(x);
    case Rounding::kDown: return std::floor(x);
    case Rounding::kUp: return std::ceil(x);
    default: return std::rint(x);
  }
}

// ftz applies only to a source or a result that is f32.
double source_value(Mode m, u64 a) { return float_value(m.from, a, m.ftz && m.from == kF32); }

u64 converted(Mode m, double value) {
  m.ftz = m.ftz && m.type == kF32;
  return round_float(m, value);
}

u64 float_to_integer(Mode m, u64 a) {
  const double x = to_whole(m.rounding, source_value(m, a));
  if (std::isnan(x)) {
    const bool wide = m.from.bits == 64 || m.type.bits == 64;
    return wide ? m.type.extend(u64{1} << (m.type.bits - 1)) : 0;
  }
  if (x >= static_cast<double>(highest_of(m.type))) return highest_of(m.type);
  if (x <= static_cast<double>(lowest_of(m.type))) return lowest_of(m.type);
  return x < 0 ? static_cast<u64>(static_cast<int64_t>(x)) : static_cast<u64>(x);
}

Handler from_integer(Statement& s, Mode& mode) {
  if (!mode.type.is_float()) {
    if (mode.saturate)
      return lanewise([](Mode m, u64 a) { return clamp_integer(m.type, m.from, a); });
    return lanewise([](Mode m, u64 a) { return m.type.extend(m.from.extend(a)); });
  }
  mode.rounding = static_cast<Rounding>(s.take_one({"rn", "rz", "rm", "rp"}));
  if (mode.type == kF32 && mode.from.bits < 64 && mode.rounding == Rounding::kNearestEven &&
      !mode.saturate) {
    return lanewise([](Mode m, u64 a) {
      return bits_of(static_cast<float>(static_cast<int64_t>(m.from.extend(a))));
    });
  }
  return lanewise([](Mode m, u64 a) {
    const u64 value = m.from.extend(a);
    const bool negative = m.from.is_signed() && value >> 63 != 0;
    return round_integer(m, negative, negative ? 0 - value : value);
  });
}

Handler from_float(Statement& s, Mode& mode) {
  if (const int whole = s.take_any({"rni", "rzi", "rmi", "rpi"}); whole >= 0) {
    mode.rounding = static_cast<Rounding>(whole);
    if (!mode.type.is_float())
      return lanewise([](Mode m, u64 a) { return float_to_integer(m, a); });
    s.require(mode.type == mode.from);
    return lanewise(
        [](Mode m, u64 a) { return converted(m, to_whole(m.rounding, source_value(m, a))); });
  }
  s.require(mode.type.is_float());
  const int rounding = s.take_any({"rn", "rz", "rm", "rp", "rna"});
  // A rounding mode is required where bits may be lost, and refused where none can be.
  const bool narrows =
      mode.type.bits < mode.from.bits || mode.type.kind == Type::kTf32 || mode.from.bits == 8;
  const bool changes_kind = mode.type.kind != mode.from.kind;
  s.require(narrows ? rounding >= 0 : rounding < 0 || changes_kind);
  mode.rounding = static_cast<Rounding>(std::max(rounding, 0));
  if (mode.type.count == 2 && mode.from == kF32) {
    return lanewise([](Mode m, u64 high, u64 low) {
      return converted(m, source_value(m, high)) << m.type.bits |
             converted(m, source_value(m, low));
    });
  }
  s.require(mode.type.count == mode.from.count);
  if (mode.type.count == 2) {
    return lanewise([](Mode m, u64 a) {
      return converted(m, source_value(m, a >> m.from.bits)) << m.type.bits |
             converted(m, source_value(m, a));
    });
  }
  if (mode.type == kF32 && !mode.ftz && !mode.saturate) {
    if (mode.from == kBf16) return lanewise([](Mode, u64 a) { return a << 16; });
    if (mode.from == kF16) {
      return lanewise(
          [](Mode, u64 a) { return bits_of(static_cast<float>(float_value(kF16, a))); });
    }
  }
  return lanewise([](Mode m, u64 a) { return converted(m, source_value(m, a)); });
}

bool is_valid_conversion(const Mode& mode) {
  const Type to = mode.type, from = mode.from;
  const bool nearest = mode.rounding == Rounding::kNearestEven;
  const bool nearest_or_zero = nearest || mode.rounding == Rounding::kTowardZero;
  const bool plain = !mode.ftz && !mode.saturate;
  if (to.bits < 8 || from.bits < 8 || from.kind == Type::kTf32) return false;
  if (to.is_float() && to.bits == 8) {
    return plain && nearest && mode.finite && (from == kF32 || from.element() == kF16);
  }
  if (from.count == 2)
    return plain && nearest && !mode.finite && from.bits == 8 && to.element() == kF16 &&
           to.count == 2;
  if (to.kind == Type::kTf32) {
    return plain && from == kF32 &&
           (nearest_or_zero || (mode.rounding == Rounding::kNearestAway && !mode.relu));
  }
  if (to.count == 2 || mode.relu || mode.finite) {
    return plain && nearest_or_zero && from == kF32 && to.is_float() && to.bits == 16;
  }
  if (mode.rounding == Rounding::kNearestAway || (mode.ftz && to != kF32 && from != kF32))
    return false;
  if (to == kBf16 || from == kBf16) return !mode.saturate;
  if (!mode.saturate || to.is_float() || from.is_float()) return true;
  return lowest_of(to) > lowest_of(from) || highest_of(to) < highest_of(from);
}

int lowest_sm_for(const Mode& mode) {
  const auto involves = [&](Type::Kind kind) {
    return mode.type.kind == kind || mode.from.kind == kind;
  };
  if (involves(Type::kE4m3) || involves(Type::kE5m2)) return 89;
  if (involves(Type::kTf32)) {
    return mode.rounding == Rounding::kNearestAway ? 80 : mode.finite ? 100 : 90;
  }
  if (mode.type.kind == Type::kBrain) return mode.from == kF32 ? 80 : 90;
  if (mode.from.kind == Type::kBrain) return mode.type == kF32 && !mode.ftz ? 80 : 90;
  return mode.relu || mode.type.count == 2 ? 80 : 0;
}

// cvt.pack.sat clamps two s32 values, and packs them below the low bits of a third operand.
void decode_cvt_pack(Statement& s) {
  s.require(s.take("sat"));
  const Mode mode{.type = s.take_type(), .from = s.take_type()};
  s.require(!mode.type.is_float() && mode.type.bits <= 16);
  if (mode.type.bits == 8) s.take_type();
  s.emit(lanewise([](Mode m, u64 high, u64 low, u64 rest) {
           const int bits = m.type.bits;
           return (rest << bits | zero_extend(clamp_integer(m.type, m.from, high), bits)) << bits |
                  zero_extend(clamp_integer(m.type, m.from, low), bits);
         }),
         mode, {s.destination()},
         {s.source(1, kU32), s.source(2, kU32),
          mode.type.bits == 8 ? s.source(3, kU32) : s.constant(0)});
}

void decode_cvt(Statement& s) {
  if (s.take("pack")) return decode_cvt_pack(s);
  Mode mode{.type = s.take_type(), .from = s.take_type()};
  mode.ftz = s.take("ftz");
  mode.saturate = s.take("sat");
  mode.finite = s.take("satfinite");
  mode.relu = s.take("relu");

  const Handler run = mode.from.is_float() ? from_float(s, mode) : from_integer(s, mode);
  s.require(is_valid_conversion(mode));
  s.require_sm(lowest_sm_for(mode));
  Statement::Slots inputs{s.source(1, mode.from)};
  if (mode.type.count > mode.from.count) inputs.push_back(s.source(2, mode.from));
  s.emit(run, mode, {s.destination()}, inputs);
}

}  // namespace

Opcodes convert_opcodes() {
  static constexpr Opcode kOpcodes[] = {{"cvt", decode_cvt}};
  return kOpcodes;
}

}  // namespace cuda_sim
