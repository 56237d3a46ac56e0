// cp.async: copies from global to shared memory, which end only when their thread waits for them.
#include <cstring>

#include "instructions/decode.h"
#include "instructions/lanewise.h"
#include "machine/request.h"

namespace cuda_sim {
namespace {

// Inputs: the destination, the source, and how many of its bytes are read. Zeros follow them.
void run_async_copy(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const int bytes = instruction.mode.variant;
  Request to(warp, instruction, bytes);
  Request from(warp, instruction.input(1), 0, {.from = kU64, .space = Space::kGlobal}, bytes);
  ++warp.counters->async_copies;
  for_each_lane(lanes, [&](int lane) {
    const auto wanted = static_cast<uint32_t>(warp[instruction.input(2)][lane]);
    if (wanted > static_cast<uint32_t>(bytes)) {
      warp.blamed_lane = lane;
      fail(kIllegalInstruction, "a copy of ", bytes, " bytes has a source of ", wanted);
    }
    uint8_t value[16] = {};
    from.read_global_prefix(lane, value, wanted);
    to.begin_copy(lane, value);
  });
  from.count_loads();
  to.count_stores();
}

void run_commit(Warp& warp, const Instruction&, LaneMask lanes) {
  for_each_lane(
      lanes, [&](int lane) { warp.memories->shared.commit_copies(warp.index * kWarpSize + lane); });
}

void run_wait(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  for_each_lane(lanes, [&](int lane) {
    warp.memories->shared.wait_for_copies(warp.index * kWarpSize + lane, instruction.offset);
  });
}

u64 literal_operand(Statement& s, int index) {
  const Operand& operand = s.operand(index);
  s.require(operand.kind == Operand::kLiteral);
  return operand.literal.bits;
}

void decode_copy(Statement& s) {
  const bool bypasses_l1 = s.take_one({"ca", "cg"}) == 1;
  s.take_one({"shared", "shared::cta"});
  s.require(s.take("global"));
  s.take_any({"L2::64B", "L2::128B", "L2::256B"});
  const u64 bytes = literal_operand(s, 2);
  s.require(bytes == 16 || (!bypasses_l1 && (bytes == 4 || bytes == 8)));

  Mode mode{.space = Space::kShared, .variant = static_cast<uint8_t>(bytes)};
  Mode source_mode{.space = Space::kGlobal};
  const Operand &to = s.operand(0), &from = s.operand(1);
  const Slot destination = address_base(s, to, mode);
  Slot source = address_base(s, from, source_mode);
  if (from.offset != 0) {
    source = s.compute(lanewise([](Mode, u64 a, u64 b) { return a + b; }), {},
                       {source, s.constant(from.offset)});
  }
  const Slot wanted = s.operand_count() > 3 ? s.source(3, kU32) : s.constant(bytes);
  s.emit(run_async_copy, mode, {}, {destination, source, wanted}).offset = to.offset;
}

void decode_cp(Statement& s) {
  s.require(s.take("async"));
  s.require_sm(80);
  if (s.take("commit_group")) {
    s.emit(run_commit, {}, {}, {});
  } else if (s.take("wait_group")) {
    const u64 groups_left = literal_operand(s, 0);
    s.emit(run_wait, {}, {}, {}).offset = static_cast<int64_t>(groups_left);
  } else if (s.take("wait_all")) {
    s.emit(run_commit, {}, {}, {});
    s.emit(run_wait, {}, {}, {});
  } else {
    decode_copy(s);
  }
}

}  // namespace

Opcodes async_copy_opcodes() {
  static constexpr Opcode kOpcodes[] = {{"cp", decode_cp}};
  return kOpcodes;
}

}  // namespace cuda_sim
