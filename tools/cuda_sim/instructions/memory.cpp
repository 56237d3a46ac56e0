// Loads, stores, atomics and addresses. The host is little-endian, as a GPU is.
#include <algorithm>
#include <cstring>

#include "instructions/decode.h"
#include "instructions/float_format.h"
#include "instructions/lanewise.h"
#include "machine/request.h"

namespace cuda_sim {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class T>
void run_load(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const int count = instruction.outputs;
  const auto element = [](const uint8_t* bytes, int i) {
    T value;
    std::memcpy(&value, bytes + i * sizeof(T), sizeof(T));
    return static_cast<u64>(value);  // NOLINT(bugprone-signed-char-misuse): ld.s8 extends the sign
  };
  Request request(warp, instruction, count * sizeof(T));
  const bool uniform = instruction.mode.variant == 1;
  if (const uint8_t* bytes =
          uniform ? request.read(std::countr_zero(lanes)) : request.read_stretch(lanes)) {
    const int stride = uniform ? 0 : count;
    for (int i = 0; i < count; ++i) {
      Lanes& values = warp[instruction.slots[i]];
      if (uniform && lanes == kAllLanes) {
        values.fill(element(bytes, i));
      } else {
        for_each_lane(lanes, [&](int lane) { values[lane] = element(bytes, lane * stride + i); });
      }
    }
    return;
  }
  for_each_lane(lanes, [&](int lane) {
    const uint8_t* bytes = request.read(lane);
    for (int i = 0; i < count; ++i) warp[instruction.slots[i]][lane] = element(bytes, i);
  });
  request.count_loads();
}

template <class T>
void run_store(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const int count = instruction.operands - 1;
  std::array<T, 8 * kWarpSize> packed;
  for (int i = 0; i < count; ++i) {
    const Lanes& values = warp[instruction.input(1 + i)];
    for (int lane = 0; lane < kWarpSize; ++lane)
      packed[lane * count + i] = static_cast<T>(values[lane]);
  }
  Request request(warp, instruction, count * sizeof(T));
  if (uint8_t* bytes = request.write_stretch(lanes)) {
    std::memcpy(bytes, packed.data(), sizeof(T) * count * kWarpSize);
    return;
  }
  for_each_lane(lanes, [&](int lane) {
    request.write(lane, reinterpret_cast<const uint8_t*>(&packed[lane * count]));
  });
  request.count_stores();
}

Space take_space(Statement& s) {
  constexpr Space kSpaces[] = {Space::kGeneric, Space::kGlobal, Space::kConst,
                               Space::kShared,  Space::kShared, Space::kLocal,
                               Space::kParam,   Space::kParam,  Space::kParam};
  return kSpaces[1 + s.take_any({"global", "const", "shared", "shared::cta", "local", "param",
                                 "param::entry", "param::func"})];
}

// Every access is sequentially consistent here, so ordering and caching change nothing but what
// counts as a race.
Mode access_mode(Statement& s) {
  Mode mode{.type = s.take_type(), .space = take_space(s)};
  mode.strong = s.take_any({"volatile", "relaxed", "acquire", "release", "acq_rel"}) >= 0;
  s.take_any({"cta", "gpu", "sys"});
  s.take_any({"weak", "ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  s.take_any({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last",
              "L1::no_allocate"});
  s.take_any({"L2::64B", "L2::128B"});
  if (s.take("L2::256B")) s.require_sm(80);
  if (s.take_any({"L2::evict_normal", "L2::evict_first", "L2::evict_last"}) >= 0) s.require_sm(100);
  if (s.take("L2::cache_hint")) {
    s.require_sm(80);
    s.operand(s.operand_count() - 1);
  }
  s.require(mode.type.bytes() > 0);
  return mode;
}

bool is_windowed(Space space) { return space >= Space::kShared; }

void emit_access(Statement& s, Handler run, Mode mode, const Operand& address,
                 const Statement::Slots& outputs, Statement::Slots inputs) {
  inputs.insert(inputs.begin(), address_base(s, address, mode));
  s.emit(run, mode, outputs, inputs).offset = address.offset;
}

void check_vector(Statement& s, Type type, size_t count) {
  s.require(count == size_t{1} << (1 + s.take_any({"v2", "v4", "v8"})) &&
            count * type.bytes() <= 32);
  if (count * type.bytes() == 32) s.require_sm(100);
}

int log2_bytes(Type type) { return std::countr_zero(static_cast<unsigned>(type.bytes())); }

void decode_load(Statement& s) {
  static constexpr Handler kLoads[2][4] = {
      {run_load<uint8_t>, run_load<uint16_t>, run_load<uint32_t>, run_load<uint64_t>},
      {run_load<int8_t>, run_load<int16_t>, run_load<int32_t>, run_load<uint64_t>}};
  Mode mode = access_mode(s);
  if (mode.space == Space::kGlobal) s.take("nc");
  const Statement::Slots outputs = s.destinations();
  check_vector(s, mode.type, outputs.size());
  const Operand& address = s.operand(1);
  // Variant 1: every lane reads the same parameter.
  mode.variant = address.space == Space::kParam ? 1 : 0;
  emit_access(s, kLoads[mode.type.is_signed() ? 1 : 0][log2_bytes(mode.type)], mode, address,
              outputs, {});
}

void decode_store(Statement& s) {
  static constexpr Handler kStores[] = {run_store<uint8_t>, run_store<uint16_t>,
                                        run_store<uint32_t>, run_store<uint64_t>};
  const Mode mode = access_mode(s);
  const Statement::Slots values = s.sources(1, mode.type);
  check_vector(s, mode.type, values.size());
  emit_access(s, kStores[log2_bytes(mode.type)], mode, s.operand(0), {}, values);
}

enum class Atomic : uint8_t { kAdd, kMin, kMax, kAnd, kOr, kXor, kInc, kDec, kExch, kCas };

u64 atomic_float_sum(Mode mode, u64 a, u64 b) {
  u64 sum = 0;
  for (int at = 0; at < 8 * mode.type.bytes(); at += mode.type.bits) {
    sum |= round_float(mode, float_value(mode.type, a >> at, mode.ftz) +
                                 float_value(mode.type, b >> at, mode.ftz))
           << at;
  }
  return sum;
}

u64 atomic_result(Mode mode, u64 old, u64 b, u64 c) {
  if (mode.type.is_float()) return atomic_float_sum(mode, old, b);
  old = mode.type.extend(old);
  b = mode.type.extend(b);
  const bool less = mode.type.is_signed() ? sign_extend(old, 64) < sign_extend(b, 64) : old < b;
  switch (static_cast<Atomic>(mode.variant)) {
    case Atomic::kAdd: return old + b;
    case Atomic::kMin: return less ? old : b;
    case Atomic::kMax: return less ? b : old;
    case Atomic::kAnd: return old & b;
    case Atomic::kOr: return old | b;
    case Atomic::kXor: return old ^ b;
    case Atomic::kInc: return old >= b ? 0 : old + 1;
    case Atomic::kDec: return old == 0 || old > b ? b : old - 1;
    case Atomic::kExch: return b;
    default: return old == b ? c : old;
  }
}

void run_atomic(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const int bytes = instruction.mode.type.bytes();
  Request request(warp, instruction, bytes);
  ++warp.counters->atomics;
  for_each_lane(lanes, [&](int lane) {
    u64 old = 0;
    std::memcpy(&old, request.read(lane), bytes);
    const u64 result = atomic_result(instruction.mode, old, warp[instruction.input(1)][lane],
                                     warp[instruction.input(2)][lane]);
    request.write(lane, reinterpret_cast<const uint8_t*>(&result));
    warp[instruction.slots[0]][lane] = old;
  });
}

void decode_atomic(Statement& s) {
  Mode mode = access_mode(s);
  mode.strong = true;
  mode.variant = s.take_one({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"});
  const auto operation = static_cast<Atomic>(mode.variant);
  s.require(!mode.type.is_float() || operation == Atomic::kAdd);
  if (mode.type.is_float() && mode.type.bits == 16) s.require(s.take("noftz"));
  if (mode.type.kind == Type::kBrain) s.require_sm(90);
  // An f32 atomic flushes subnormals in global memory, and keeps them in shared memory.
  mode.ftz = mode.type == kF32 && mode.space != Space::kShared;
  const int at = s.opcode() == "atom" ? 1 : 0;
  const Slot value = s.source(at + 1, mode.type);
  emit_access(s, run_atomic, mode, s.operand(at), {at == 1 ? s.destination() : s.temporary()},
              {value, operation == Atomic::kCas ? s.source(at + 2, mode.type) : value});
}

void decode_cvta(Statement& s) {
  const bool from_generic = s.take("to");
  const Space space = take_space(s);
  s.require(space != Space::kGeneric && s.take_type() == kU64);
  const u64 shift = !is_windowed(space) ? 0 : from_generic ? 0 - kWindow : kWindow;
  s.emit(lanewise([](Mode, u64 a, u64 b) { return a + b; }), {}, {s.destination()},
         {s.source(1, kU64), s.constant(shift)});
}

void decode_isspacep(Statement& s) {
  const Mode mode{.type = kU64, .space = take_space(s)};
  s.require(mode.space != Space::kGeneric && mode.space != Space::kConst);
  s.emit_simple(lanewise([](Mode m, u64 a) { return space_of_generic(a) == m.space; }), mode, 1);
}

void decode_fence(Statement& s) {
  s.take_any({"sc", "acq_rel", "acquire", "release"});
  s.take_one({"cta", "gl", "gpu", "sys"});
}

void decode_prefetch(Statement& s) {
  take_space(s);
  s.take_one({"L1", "L2", "L2::evict_last", "L2::evict_normal"});
  s.operand(0);
}

void decode_createpolicy(Statement& s) {
  s.require_sm(80);
  s.require(s.take("fractional") && s.take("b64"));
  s.drop_starting_with("L2::evict_");
  s.operand(s.operand_count() - 1);
  s.destination();
}

}  // namespace

Slot address_base(Statement& statement, const Operand& address, Mode& mode) {
  statement.require(address.bracketed);
  if (address.kind == Operand::kName) {
    statement.reject("uses the unknown name '", address.name, "'");
  }
  mode.from = address.register_bits == 32 ? kU32 : kU64;
  if (address.kind != Operand::kLiteral) return address.slot;
  const bool to_generic = mode.space == Space::kGeneric && is_windowed(address.space);
  return statement.constant(address.literal.bits + (to_generic ? kWindow : 0));
}

Opcodes memory_opcodes() {
  static constexpr Opcode kOpcodes[] = {{"ld", decode_load},
                                        {"ldu", decode_load},
                                        {"st", decode_store},
                                        {"atom", decode_atomic},
                                        {"red", decode_atomic},
                                        {"cvta", decode_cvta},
                                        {"isspacep", decode_isspacep},
                                        {"membar", decode_fence},
                                        {"fence", decode_fence},
                                        {"prefetch", decode_prefetch},
                                        {"createpolicy", decode_createpolicy}};
  return kOpcodes;
}

}  // namespace cuda_sim
