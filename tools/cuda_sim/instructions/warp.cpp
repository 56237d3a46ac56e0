// Instructions through which threads meet. The executor gathers the lanes before these handlers
// run.
#include <algorithm>

#include "instructions/decode.h"
#include "machine/request.h"

namespace cuda_sim {
namespace {

LaneMask members_of(Warp& warp, const Instruction& instruction, LaneMask lanes, int lane) {
  return lanes & static_cast<LaneMask>(warp[instruction.slots[instruction.operands - 1]][lane]);
}

// The outputs are a value and a predicate; a sink stands in for one that was not asked for.
void emit_collective(Statement& s, Handler run, Mode mode, Statement::Slots inputs) {
  s.require(s.take("sync"));
  inputs.push_back(s.source(static_cast<int>(inputs.size()) + 1, kU32));
  Statement::Slots outputs = s.destinations();
  if (outputs.size() == 1) outputs.push_back(s.temporary());
  s.emit(run, mode, outputs, inputs).flow = Flow::kCollective;
}

void run_shuffle(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  enum Direction : uint8_t { kUp, kDown, kButterfly, kIndex };
  const Lanes values = warp[instruction.input(0)];
  for_each_lane(lanes, [&](int lane) {
    const auto step = static_cast<int>(warp[instruction.input(1)][lane] & 31);
    const auto limits = static_cast<int>(warp[instruction.input(2)][lane] & 0xFFFF);
    const int segment = limits >> 8 & 31;
    const int bound = (lane & segment) | (limits & 31 & ~segment);
    const int sources[] = {lane - step, lane + step, lane ^ step,
                           (lane & segment) | (step & ~segment)};
    int source = sources[instruction.mode.variant];
    const bool in_range = instruction.mode.variant == kUp ? source >= bound : source <= bound;
    if (!in_range) source = lane;
    // The value from a lane that takes no part is undefined.
    const bool defined = (members_of(warp, instruction, lanes, lane) >> source & 1) != 0;
    warp[instruction.slots[0]][lane] = defined ? values[source] : kJunk;
    warp[instruction.slots[1]][lane] = in_range ? 1 : 0;
  });
}

void decode_shuffle(Statement& s) {
  Mode mode{.type = s.take_type()};
  s.require(mode.type.bits == 32);
  mode.variant = s.take_one({"up", "down", "bfly", "idx"});
  emit_collective(s, run_shuffle, mode, {s.source(1, kU32), s.source(2, kU32), s.source(3, kU32)});
}

void run_vote(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  LaneMask ballot = 0;
  for_each_lane(lanes, [&](int lane) { ballot |= (warp[instruction.input(0)][lane] & 1) << lane; });
  for_each_lane(lanes, [&](int lane) {
    const LaneMask members = members_of(warp, instruction, lanes, lane), votes = ballot & members;
    const u64 results[] = {votes == members, votes != 0, votes == 0 || votes == members, votes};
    warp[instruction.slots[0]][lane] = results[instruction.mode.variant];
  });
}

void decode_vote(Statement& s) {
  Mode mode{.type = s.take_type()};
  mode.variant = s.take_one({"all", "any", "uni", "ballot"});
  emit_collective(s, run_vote, mode, {s.source(1, kPred)});
}

void run_match(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Lanes values = warp[instruction.input(0)];
  for_each_lane(lanes, [&](int lane) {
    const LaneMask members = members_of(warp, instruction, lanes, lane);
    LaneMask same = 0;
    for_each_lane(members, [&](int other) {
      if (instruction.mode.type.extend(values[other] ^ values[lane]) == 0) same |= 1U << other;
    });
    warp[instruction.slots[0]][lane] = instruction.mode.variant == 0 || same == members ? same : 0;
    warp[instruction.slots[1]][lane] = same == members ? 1 : 0;
  });
}

void decode_match(Statement& s) {
  Mode mode{.type = s.take_type()};
  mode.variant = s.take_one({"any", "all"});
  emit_collective(s, run_match, mode, {s.source(1, mode.type)});
}

void run_redux(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Lanes values = warp[instruction.input(0)];
  const auto value = [&](int lane) {
    return static_cast<int64_t>(instruction.mode.type.extend(values[lane]));
  };
  for_each_lane(lanes, [&](int lane) {
    int64_t a = value(lane);
    for_each_lane(members_of(warp, instruction, lanes, lane) & ~(1U << lane), [&](int other) {
      const int64_t b = value(other);
      const int64_t results[] = {a + b, std::min(a, b), std::max(a, b), a & b, a | b, a ^ b};
      a = results[instruction.mode.variant];
    });
    warp[instruction.slots[0]][lane] = a;
  });
}

void decode_redux(Statement& s) {
  s.require_sm(80);
  Mode mode{.type = s.take_type()};
  s.require(mode.type.bits == 32 && !mode.type.is_float());
  mode.variant = s.take_one({"add", "min", "max", "and", "or", "xor"});
  emit_collective(s, run_redux, mode, {s.source(1, mode.type)});
}

void decode_activemask(Statement& s) {
  const Handler run = [](Warp& warp, const Instruction& instruction, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) { warp[instruction.slots[0]][lane] = lanes; });
  };
  s.emit_simple(run, {.type = s.take_type()}, 0);
}

void run_warp_barrier(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  for (LaneMask left = lanes; left != 0;) {
    const auto group = static_cast<LaneMask>(warp[instruction.input(0)][std::countr_zero(left)]);
    warp.memories->shared.sync_lanes(warp.index, group);
    left &= ~group;
  }
}

void decode_barrier(Statement& s) {
  if (s.take("warp")) {
    s.require(s.take("sync"));
    s.emit(run_warp_barrier, {}, {}, {s.source(0, kU32)}).flow = Flow::kWarpBarrier;
    return;
  }
  s.take("cta");
  Mode mode{.aligned = s.opcode() == "bar" || s.take("aligned")};
  if (s.take("red")) {
    mode.type = s.take_type();
    mode.variant = s.take_one({"popc", "and", "or"});
    const bool counted = s.operand_count() == 4;
    s.emit(nullptr, mode, {s.destination()},
           {s.source(1, kU32), counted ? s.source(2, kU32) : s.constant(0),
            s.source(counted ? 3 : 2, kPred)})
        .flow = Flow::kBarrier;
    return;
  }
  const bool arrives = s.take_one({"sync", "arrive"}) == 1;
  const Slot threads = arrives || s.operand_count() == 2 ? s.source(1, kU32) : s.constant(0);
  s.emit(nullptr, mode, {}, {s.source(0, kU32), threads}).flow =
      arrives ? Flow::kArrive : Flow::kBarrier;
}

void decode_exit(Statement& s) { s.emit(nullptr, {}, {}, {}).flow = Flow::kExit; }

void decode_nanosleep(Statement& s) { s.source(0, s.take_type()); }

}  // namespace

void emit_trap(Statement& statement) {
  const Handler run = [](Warp& warp, const Instruction&, LaneMask lanes) {
    warp.blamed_lane = std::countr_zero(lanes);
    fail(kLaunchFailed, "trap");
  };
  statement.emit(run, {}, {}, {});
}

Opcodes warp_opcodes() {
  static constexpr Opcode kOpcodes[] = {
      {"shfl", decode_shuffle},       {"vote", decode_vote},   {"match", decode_match},
      {"redux", decode_redux},        {"bar", decode_barrier}, {"barrier", decode_barrier},
      {"exit", decode_exit},          {"trap", emit_trap},     {"activemask", decode_activemask},
      {"nanosleep", decode_nanosleep}};
  return kOpcodes;
}

}  // namespace cuda_sim
