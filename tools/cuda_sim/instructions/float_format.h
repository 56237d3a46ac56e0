// Floats of every format, to and from double, which holds each of them exactly.
#pragma once

#include <cmath>

#include "ptx/program.h"

namespace cuda_sim {

// See tiledag_sim_round_approximations.
inline bool rounds_approximations = false;

inline float as_f32(u64 bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }
inline double as_f64(u64 bits) { return std::bit_cast<double>(bits); }

// A GPU keeps the payload of an f64 NaN. A computed NaN of any other format is all ones.
inline u64 bits_of(float value) {
  return std::isnan(value) ? 0x7FFF'FFFF : std::bit_cast<uint32_t>(value);
}
inline u64 bits_of(double value) { return std::bit_cast<u64>(value); }

// The value of one element. With `ftz`, a subnormal gives a zero of its sign.
double float_value(Type type, u64 bits, bool ftz = false);

// Rounds once to `mode.type`, obeying the mode's rounding, ftz, saturate, finite and relu.
u64 round_float(const Mode& mode, double value);
u64 round_integer(const Mode& mode, bool negative, u64 magnitude);

}  // namespace cuda_sim
