#pragma once

// Measures the error of a compiled f32 function against the same function in f64.

#include <cstdint>
#include <span>
#include <vector>

#include <tiledag/dag/ir/primitive.h>
#include <tiledag/runtime/kernel.h>

namespace tiledag::accuracy {

/// How many inputs are run at once.
inline constexpr uint32_t kBatch = 1 << 16;

struct Function {
  Function(detail::Op op, bool fast_math);

  detail::Op op;
  bool fast_math;
  Kernel single;
  /// Takes the same f32 operands, and gives f64.
  Kernel reference;
};

struct WorstCase {
  double ulps = 0;
  float x = 0;
  float y = 0;
};

/// One thread's buffers, and the worst case that it has seen.
class Meter {
 public:
  explicit Meter(const Function& function) : function_(function) {}

  /// Measures the kBatch floats whose bits start at `first`, a multiple of kBatch.
  void measure_consecutive(uint32_t first);
  void measure_pairs(std::span<const float> x, std::span<const float> y);

  const WorstCase& worst() const { return worst_; }

 private:
  bool measure_along_line(size_t first, std::span<const double, 3> knots);
  void record(float result, double exact, float x, float y = 0);

  const Function& function_;
  WorstCase worst_;
  std::vector<float> inputs_, results_, knot_inputs_, curved_inputs_, curved_results_;
  std::vector<double> exact_;
};

}  // namespace tiledag::accuracy
