// Turns a function of one lane's operands into an instruction's handler.
#pragma once

#include <type_traits>

#include "machine/warp.h"
#include "ptx/program.h"

namespace cuda_sim {

template <class F>
[[gnu::flatten]] void run_lanewise(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Mode mode = instruction.mode;
  const auto& slots = instruction.slots;
  Lanes& result = warp[slots[0]];
  const Lanes &a = warp[slots[1]], &b = warp[slots[2]], &c = warp[slots[3]], &d = warp[slots[4]];
  const auto compute = [&](int i) -> u64 {
    if constexpr (std::is_invocable_v<F, Mode, u64>) {
      return F()(mode, a[i]);
    } else if constexpr (std::is_invocable_v<F, Mode, u64, u64>) {
      return F()(mode, a[i], b[i]);
    } else if constexpr (std::is_invocable_v<F, Mode, u64, u64, u64>) {
      return F()(mode, a[i], b[i], c[i]);
    } else {
      return F()(mode, a[i], b[i], c[i], d[i]);
    }
  };
  if (lanes != kAllLanes) {
    return for_each_lane(lanes, [&](int lane) { result[lane] = compute(lane); });
  }
  // The result may be an operand too, so the loop vectorises only by way of a copy.
  Lanes computed;
  for (int lane = 0; lane < kWarpSize; ++lane) computed[lane] = compute(lane);
  result = computed;
}

// `F` is a lambda without captures, from a Mode and one to four u64 operands to a result.
template <class F>
constexpr Handler lanewise(F /*function*/) {
  return run_lanewise<F>;
}

// The same, for each element of a type that may be packed.
template <class F>
constexpr Handler elementwise(F /*function*/) {
  return lanewise([](Mode mode, u64 a, u64 b, u64 c) {
    const int bits = mode.type.bits, count = mode.type.count;
    mode.type.count = 1;
    u64 packed = 0;
    for (int at = 0; at < bits * count; at += bits) {
      packed |= zero_extend(F()(mode, a >> at, b >> at, c >> at), bits) << at;
    }
    return packed;
  });
}

}  // namespace cuda_sim
