#pragma once

// A model of the least time that a step can take. Nothing here is measured.

#include <string>

#include <tiledag/tiling/cpu/cpu_target.h>
#include <tiledag/tiling/region.h>

namespace tiledag::detail::report {

struct Peaks {
  double bytes_per_second = 0;
  double operations_per_second = 0;  ///< on f32 lanes; a fused multiply-add is one
  std::string source;
};

Peaks cpu_peaks(const CpuTarget& target, int threads);
Peaks gpu_peaks(int architecture);

/// The planner's estimate of the instructions for each element, times the elements that each node
/// of a graph varies over. `inputs` have their strides along the loops.
double operation_count(const FlatGraph& graph, const std::vector<Operand>& inputs,
                       const Dims& extents, AxisMask reduced);

std::string roofline_picture(double bytes, double operations, const Peaks& peaks);

}  // namespace tiledag::detail::report
