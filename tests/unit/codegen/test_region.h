#pragma once

// Regions made by hand, so that a test decides every stride and address.

#include <functional>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include <tiledag/dag/formulas/functions.h>
#include <tiledag/dag/interpreter/interpreter.h>
#include <tiledag/runtime/cuda/nvrtc.h>
#include <tiledag/tiling/gpu/gpu_planner.h>

#include "cuda_sim/control.h"
#include "support/cases/machines.h"

#define SKIP_WITHOUT_NVRTC() \
  if (::tiledag::detail::Nvrtc::find() == nullptr) GTEST_SKIP() << "NVRTC is not installed"

namespace tiledag::detail::gpu_test {

using Values = std::vector<Value>;

struct Layout {
  DType dtype = DType::f32;
  Dims strides = {};
  int shift = 0;  ///< elements past an aligned address
  bool packed = false;
  bool is_index = false;
  bool in_place = false;  ///< of an output: it is the first input
};

/// Inputs are named a, b, c, and outputs x, y, z. Each result is cast to its output's dtype.
Region make_region(const std::function<Values(const Values&)>& formula, const Dims& extents,
                   const std::vector<Layout>& inputs, const std::vector<Layout>& outputs,
                   AxisMask reduced = 0);

inline GpuTarget tiny_gpu() { return test::resized(GpuTarget(), test::MachineSize::tiny); }
inline GpuTarget forcing(ScheduleKind kind, GpuTarget target = {}) {
  target.schedule = kind;
  return target;
}

GpuPlan plan_of(const Region& region, const GpuTarget& target = {});
std::string source_of(const Region& region, int architecture = 90);
CudaImage compile_region(const Region& region, int architecture = 90);

/// Seeded whole numbers from 0 to 7 for each input, which every dtype holds and sums exactly.
std::vector<Elements> small_numbers(const Region& region);
/// Seeded floats in (-4, 4) that use all their bits.
std::vector<Elements> fractions(const Region& region);

struct Simulation {
  std::vector<Elements> outputs;  ///< each with a leading axis of pieces, if there are several
  TiledagSimCounters counters;    ///< of the kernel alone
};

/// Runs on the simulated GPU, where touching a byte outside an operand is a fault.
Simulation simulate(const Region& region, const std::vector<Elements>& inputs,
                    const GpuTarget& target = {});

std::vector<double> numbers_of(const Elements& elements);

/// Checks the simulated kernel against the interpreter, bit for bit, on small numbers.
TiledagSimCounters expect_exact(const Region& region, const GpuTarget& target = {});

/// The share of fetched and written sector bytes that a block uses.
double sector_use(const TiledagSimTraffic& traffic);
/// The bytes that moved in 128-bit accesses.
inline double wide_bytes(const TiledagSimTraffic& traffic) {
  return static_cast<double>(traffic.bytes_by_width[4]);
}

}  // namespace tiledag::detail::gpu_test
