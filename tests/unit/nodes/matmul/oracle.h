#pragma once

// Products in long double, by the textbook, and the bound that results must keep to.

#include <string>
#include <vector>

#include "support/cases/guarded_tensor.h"
#include "support/cases/machines.h"
#include "support/devices.h"
#include "support/sample.h"

namespace tiledag::test {

/// Row-major values, each with the sum of the magnitudes of the terms that made it.
struct Exact {
  Dims shape;
  std::vector<long double> values;
  std::vector<long double> magnitudes;
  int64_t terms = 1;  ///< of each sum

  /// With the last two axes swapped.
  Exact transposed() const;
  Exact reshaped(const Dims& to) const;
  Exact summed_to(const Dims& to) const;
};

/// Of ranks 2 or more, with batch axes that broadcast.
Exact exact_product(const Exact& x, const Exact& y);
Exact operator*(double factor, Exact a);
/// b is broadcast to the shape of a.
Exact operator+(Exact a, const Exact& b);

enum class Lying : uint8_t { by_rows, by_columns, anyhow };

/// A tensor between guard pages, and its values.
struct Sample {
  GuardedTensor memory;
  Exact exact;

  operator const Tensor&() const { return memory.tensor(); }
};

/// `by_columns` swaps the last two axes in memory; `anyhow` adds gaps, steps and reversals.
Sample draw_sample(Choices& choices, DType dtype, const Dims& shape, Lying lying, Device device);

/// Empty if each element is within one ULP plus `terms * 2^-24 * magnitude` (2^-53 for f64).
std::string beyond_bound(const Tensor& actual, const Exact& expected);

/// Random calls of each sort. They give what was wrong with the first that failed.
struct RandomProducts {
  Choices choices;
  Device device;
  MachineSize machine = MachineSize::real;
  std::optional<detail::VectorRegisters> registers = {};

  /// The kernel on such a machine.
  Kernel steered(const Kernel& kernel) const;

  int64_t extent();
  std::string check_addmm(DType dtype, int64_t m, int64_t n, int64_t k, Lying x, Lying y);
};

}  // namespace tiledag::test
