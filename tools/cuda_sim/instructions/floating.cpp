// Float arithmetic. f32 and f64 use the host's, in the instruction's rounding mode. Narrower
// formats are computed in double and rounded once.
#include <algorithm>
#include <cfenv>
#include <numbers>
#include <utility>

#include "control.h"
#include "instructions/decode.h"
#include "instructions/float_format.h"
#include "instructions/lanewise.h"

namespace cuda_sim {
namespace {

Mode float_mode(Statement& s) {
  Mode mode{.type = s.take_type()};
  const Type type = mode.type;
  s.require(type.kind == Type::kIeee || type.kind == Type::kBrain);
  if (type.kind == Type::kBrain) s.require_sm(80);
  const std::string_view name = s.opcode();
  if (type.bytes() == 8 && type.count == 2) {
    s.require(name == "add" || name == "sub" || name == "mul" || name == "fma");
    s.require_sm(100);
  }
  mode.ftz = (type.kind != Type::kBrain || name == "ex2") && s.take("ftz");
  return mode;
}

float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; }

// a * b + c for 16-bit operands. The product is exact. An inexact sum is made odd, so that rounding
// it again gives what rounding the exact sum would.
double narrow_fma(double a, double b, double c) {
  const double product = a * b, sum = product + c;
  const double c_part = sum - product;
  const double error = (product - (sum - c_part)) + (c - c_part);
  if (!std::isfinite(sum) || error == 0 || (bits_of(sum) & 1) != 0) return sum;
  return std::nextafter(sum, std::copysign(HUGE_VAL, error));
}

void run_in_rounding_mode(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  static constexpr int kHostModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kHostModes[static_cast<int>(instruction.mode.rounding)]);
  instruction.inner(warp, instruction, lanes);
  std::fesetround(FE_TONEAREST);
}

void count_float_division(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  ++warp.counters->float_divisions;
  run_in_rounding_mode(warp, instruction, lanes);
}

// `F` takes three floats or three doubles, and ignores those it does not need.
template <class F>
Instruction& emit_native(Statement& s, Mode mode, int arity, F /*function*/) {
  Handler run = lanewise(
      [](Mode, u64 a, u64 b, u64 c) { return bits_of(F()(as_f32(a), as_f32(b), as_f32(c))); });
  if (mode.type == kF64) {
    s.require(!mode.ftz && !mode.saturate);
    run = lanewise(
        [](Mode, u64 a, u64 b, u64 c) { return bits_of(F()(as_f64(a), as_f64(b), as_f64(c))); });
  } else if (mode.ftz || mode.saturate || mode.type.count == 2) {
    run = elementwise([](Mode m, u64 a, u64 b, u64 c) {
      const auto read = [&](u64 bits) { return m.ftz ? flushed(as_f32(bits)) : as_f32(bits); };
      return round_float(m, F()(read(a), read(b), read(c)));
    });
  }
  s.require(mode.type.bits >= 32);
  const bool directed = mode.rounding != Rounding::kNearestEven;
  Instruction& step = s.emit_simple(directed ? run_in_rounding_mode : run, mode, arity);
  step.inner = run;
  return step;
}

// `F` takes the Mode and three doubles, and its result is rounded to the instruction's type.
template <class F>
Instruction& emit_through_double(Statement& s, Mode mode, int arity, F /*function*/) {
  return s.emit_simple(elementwise([](Mode m, u64 a, u64 b, u64 c) {
                         const auto read = [&](u64 bits) {
                           return float_value(m.type, bits, m.ftz);
                         };
                         return round_float(m, F()(m, read(a), read(b), read(c)));
                       }),
                       mode, arity);
}

void decode_float_arithmetic(Statement& s) {
  enum Operation : uint8_t { kAdd, kSub, kMul, kFma };
  Mode mode = float_mode(s);
  const std::string_view name = s.opcode();
  mode.variant = name == "add" ? kAdd : name == "sub" ? kSub : name == "mul" ? kMul : kFma;
  const std::optional<Rounding> rounding = s.take_rounding();
  s.require(rounding || mode.variant != kFma);
  mode.rounding = rounding.value_or(Rounding::kNearestEven);
  mode.saturate = mode.type.bytes() < 8 && s.take("sat");
  if (mode.type.bits == 16) {
    s.require(mode.rounding == Rounding::kNearestEven);
    mode.relu = mode.variant == kFma && s.take("relu");
    if (mode.relu) s.require_sm(80);
    if (mode.type.kind == Type::kBrain) {
      s.require(!mode.saturate);
      if (mode.variant != kFma) s.require_sm(90);
    }
    emit_through_double(s, mode, mode.variant == kFma ? 3 : 2,
                        [](Mode m, double a, double b, double c) {
                          if (m.variant == kMul) return a * b;
                          return m.variant == kFma ? narrow_fma(a, b, c)
                                                   : narrow_fma(a, 1, m.variant == kAdd ? b : -b);
                        });
    return;
  }
  switch (mode.variant) {
    case kAdd: emit_native(s, mode, 2, [](auto a, auto b, auto) { return a + b; }); break;
    case kSub: emit_native(s, mode, 2, [](auto a, auto b, auto) { return a - b; }); break;
    case kMul: emit_native(s, mode, 2, [](auto a, auto b, auto) { return a * b; }); break;
    default: emit_native(s, mode, 3, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
  }
}

Rounding required_rounding(Statement& s) {
  return static_cast<Rounding>(s.take_one({"rn", "rz", "rm", "rp"}));
}

// The ISA bounds the error of an approximation, and does not give its bits. Here it errs by as much
// as it may, to a side that its operands decide, unless the result is exact.
struct ErrorBound {
  int ulps = 0;  // from the correctly rounded result
  double relative = 0;
  double absolute = 0;
};

bool errs_upward(double a, double b = 0) {
  return (bits_of(a) ^ bits_of(b) >> 7) * 0x9E37'79B9'7F4A'7C15 >> 63 != 0;
}

double with_error(Mode mode, double exact, ErrorBound bound, bool upward) {
  const auto rounded = [&](double x) { return float_value(mode.type, round_float(mode, x)); };
  double result = rounded(exact);
  if (rounds_approximations || result == exact || result == 0 || !std::isfinite(result))
    return result;
  if (bound.ulps == 0) {
    const double slack = std::max(bound.absolute, bound.relative * std::abs(exact));
    mode.rounding = upward ? Rounding::kDown : Rounding::kUp;
    return rounded(exact + (upward ? slack : -slack));
  }
  for (int step = 0; step < bound.ulps; ++step) {
    const float next = std::nextafter(static_cast<float>(result), upward ? HUGE_VALF : -HUGE_VALF);
    if (std::isnormal(next)) result = next;
  }
  return result;
}

// ptxas makes rcp.rn of this estimate and one Newton step, so a GPU's estimate must be one from
// which that step rounds correctly. That rules out a side for a few mantissas.
double estimated_reciprocal(Mode mode, double x) {
  const auto divisor = static_cast<float>(x);
  for (const bool upward : {errs_upward(x), !errs_upward(x)}) {
    const auto estimate = static_cast<float>(with_error(mode, 1 / x, {.ulps = 1}, upward));
    if (std::fma(estimate, std::fma(-divisor, estimate, 1.0F), estimate) == 1 / divisor) {
      return estimate;
    }
  }
  return 1 / x;
}

void decode_float_division(Statement& s) {
  Mode mode = float_mode(s);
  const bool is_approximate = mode.type == kF32 && s.take("approx");
  if (!is_approximate && (mode.type != kF32 || !s.take("full"))) {
    mode.rounding = required_rounding(s);
    emit_native(s, mode, 2, [](auto a, auto b, auto) { return a / b; }).run = count_float_division;
    return;
  }
  mode.variant = is_approximate ? 1 : 0;
  Instruction& step = emit_through_double(s, mode, 2, [](Mode m, double a, double b, double) {
    // The reciprocal of a divisor above 2^126 is flushed to zero.
    if (m.variant == 1 && std::abs(b) > 0x1p126) return a * (0 / b);
    return with_error(m, a / b, {.ulps = 2}, errs_upward(a, b));
  });
  step.inner = std::exchange(step.run, count_float_division);
}

ErrorBound trigonometric_error(Type /*type*/, double x) {
  return {.absolute = std::exp2(std::abs(x) <= 2 * std::numbers::pi ? -20.5 : -14.7)};
}

struct Approximation {
  std::string_view name;
  double (*exact)(double);
  ErrorBound (*bound)(Type, double);
};

constexpr Approximation kApproximations[] = {
    {"rcp", [](double x) { return 1 / x; }, nullptr},
    {"rsqrt", [](double x) { return 1 / std::sqrt(x); },
     [](Type, double) { return ErrorBound{.relative = std::exp2(-22.9)}; }},
    {"sqrt", [](double x) { return std::sqrt(x); },
     [](Type, double) { return ErrorBound{.relative = 0x1p-23}; }},
    {"sin", [](double x) { return std::sin(x); }, trigonometric_error},
    {"cos", [](double x) { return std::cos(x); }, trigonometric_error},
    {"lg2", [](double x) { return std::log2(x); },
     [](Type, double x) {
       return x > 0.5 && x < 2 ? ErrorBound{.absolute = 0x1p-22} : ErrorBound{.relative = 0x1p-22};
     }},
    {"ex2", [](double x) { return std::exp2(x); },
     [](Type type, double) {
       if (type.bits == 32) return ErrorBound{.ulps = 2};
       return ErrorBound{.relative = std::exp2(type.kind == Type::kBrain ? -7 : -9.9)};
     }},
    {"tanh", [](double x) { return std::tanh(x); },
     [](Type type, double) {
       if (type.bits == 32) return ErrorBound{.relative = 0x1p-11};
       return ErrorBound{.absolute = std::exp2(type.kind == Type::kBrain ? -8 : -10.987)};
     }}};

void decode_approximation(Statement& s) {
  Mode mode = float_mode(s);
  const std::string_view name = s.opcode();
  s.require(s.take("approx"));
  s.require(mode.type == kF32 || (mode.type.bits == 16 && (name == "ex2" || name == "tanh")) ||
            (mode.type == kF64 && (name == "rsqrt" || (name == "rcp" && mode.ftz))));
  s.require(name != "tanh" || !mode.ftz);
  if (mode.type.bits == 16 && name == "ex2")
    s.require(mode.ftz == (mode.type.kind == Type::kBrain));
  if (mode.type.kind == Type::kBrain) s.require_sm(90);
  while (kApproximations[mode.variant].name != name) ++mode.variant;
  if (mode.type == kF64 && mode.ftz) {
    // These see only the high word of their operand, and give only a high word.
    s.emit_simple(lanewise([](Mode m, u64 a) {
                    const auto high_word = [](u64 bits) {
                      return bits & ((bits << 1 >> 53) == 0 ? u64{1} << 63 : ~u64{0} << 32);
                    };
                    const double result = kApproximations[m.variant].exact(as_f64(high_word(a)));
                    return high_word(std::isnan(result) ? ~u64{0} >> 1 : bits_of(result));
                  }),
                  mode, 1);
    return;
  }
  emit_through_double(s, mode, 1, [](Mode m, double a, double, double) {
    const Approximation& function = kApproximations[m.variant];
    // The ISA gives rsqrt of f64 no bound.
    if (m.type == kF64) return function.exact(a);
    if (function.bound == nullptr) return estimated_reciprocal(m, a);
    return with_error(m, function.exact(a), function.bound(m.type, a), errs_upward(a));
  });
}

void decode_root_or_reciprocal(Statement& s) {
  const std::optional<Rounding> rounding = s.take_rounding();
  if (!rounding) return decode_approximation(s);
  Mode mode = float_mode(s);
  mode.rounding = *rounding;
  if (s.opcode() == "rcp") {
    emit_native(s, mode, 1, [](auto a, auto, auto) { return 1 / a; });
  } else {
    emit_native(s, mode, 1, [](auto a, auto, auto) { return std::sqrt(a); });
  }
}

enum ExtremeFlag : uint8_t {
  kMaximum = 1,
  kKeepNan = 2,
  kMagnitudes = 4,
  kXorSign = 8,
  kThree = 16
};

double extreme(int flags, double a, double b) {
  if (std::isnan(a) || std::isnan(b))
    return (flags & kKeepNan) != 0 ? a + b : std::isnan(a) ? b : a;
  const bool less = a < b || (a == b && std::signbit(a));
  return less == ((flags & kMaximum) != 0) ? b : a;
}

void decode_float_extreme(Statement& s) {
  Mode mode = float_mode(s);
  const int flags = (s.opcode() == "max" ? kMaximum : 0) | (s.take("NaN") ? kKeepNan : 0) |
                    (s.take("abs") ? kMagnitudes : 0) | (s.take("xorsign") ? kXorSign : 0) |
                    (s.operand_count() == 4 ? kThree : 0);
  s.require(mode.type != kF64 || (flags <= kMaximum && !mode.ftz));
  if ((flags & kKeepNan) != 0 || mode.type.bits == 16) s.require_sm(80);
  if ((flags & kXorSign) != 0) s.require_sm(86);
  if ((flags & kThree) != 0) s.require_sm(100);
  mode.variant = static_cast<uint8_t>(flags);
  if (mode.type == kF32 && !mode.ftz && flags < kMagnitudes) {
    s.emit_simple(lanewise([](Mode m, u64 a, u64 b) {
                    return bits_of(static_cast<float>(extreme(m.variant, as_f32(a), as_f32(b))));
                  }),
                  mode, 2);
    return;
  }
  emit_through_double(
      s, mode, (flags & kThree) != 0 ? 3 : 2, [](Mode m, double a, double b, double c) {
        const auto read = [&](double x) {
          return (m.variant & kMagnitudes) != 0 ? std::abs(x) : x;
        };
        double result = extreme(m.variant, read(a), read(b));
        if ((m.variant & kThree) != 0) result = extreme(m.variant, result, read(c));
        return (m.variant & kXorSign) != 0 && std::signbit(a) != std::signbit(b) ? -result : result;
      });
}

void decode_float_sign(Statement& s) {
  Mode mode = float_mode(s);
  mode.variant = s.opcode() == "neg" ? 1 : 0;
  if (mode.type.bits == 16) {
    emit_through_double(s, mode, 1, [](Mode m, double a, double, double) {
      return m.variant == 1 ? -a : std::abs(a);
    });
  } else if (mode.variant == 1) {
    emit_native(s, mode, 1, [](auto a, auto, auto) { return -a; });
  } else {
    emit_native(s, mode, 1, [](auto a, auto, auto) { return std::isnan(a) ? a : std::abs(a); });
  }
}

// The first operand gives the sign, which is the reverse of C's order.
void decode_copysign(Statement& s) {
  const Mode mode{.type = s.take_type()};
  s.require(mode.type == kF32 || mode.type == kF64);
  s.emit_simple(lanewise([](Mode m, u64 sign, u64 magnitude) {
                  const u64 mask = u64{1} << (m.type.bits - 1);
                  return (sign & mask) | (magnitude & ~mask);
                }),
                mode, 2);
}

void decode_testp(Statement& s) {
  Mode mode{.type = s.take_type()};
  s.require(mode.type == kF32 || mode.type == kF64);
  mode.variant = s.take_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  s.emit_simple(lanewise([](Mode m, u64 a) {
                  const int kind =
                      m.type.bits == 32 ? std::fpclassify(as_f32(a)) : std::fpclassify(as_f64(a));
                  // The ISA counts zero as normal.
                  const bool answers[] = {kind != FP_NAN && kind != FP_INFINITE,
                                          kind == FP_INFINITE,
                                          kind != FP_NAN,
                                          kind == FP_NAN,
                                          kind == FP_NORMAL || kind == FP_ZERO,
                                          kind == FP_SUBNORMAL};
                  return answers[m.variant];
                }),
                mode, 1);
}

}  // namespace

Opcodes float_opcodes() {
  static constexpr Opcode kOpcodes[] = {
      {"add", decode_float_arithmetic},   {"sub", decode_float_arithmetic},
      {"mul", decode_float_arithmetic},   {"fma", decode_float_arithmetic},
      {"mad", decode_float_arithmetic},   {"div", decode_float_division},
      {"rcp", decode_root_or_reciprocal}, {"sqrt", decode_root_or_reciprocal},
      {"rsqrt", decode_approximation},    {"sin", decode_approximation},
      {"cos", decode_approximation},      {"lg2", decode_approximation},
      {"ex2", decode_approximation},      {"tanh", decode_approximation},
      {"min", decode_float_extreme},      {"max", decode_float_extreme},
      {"abs", decode_float_sign},         {"neg", decode_float_sign},
      {"copysign", decode_copysign},      {"testp", decode_testp}};
  return kOpcodes;
}

}  // namespace cuda_sim
