#pragma once

#include <tiledag/codegen/cuda/kernel_writer.h>

namespace tiledag::detail::gpu {

/// The one formula of an elementwise kernel, and the part of it that a thread computes only once.
class ElementFormula {
 public:
  /// Defines the device functions.
  explicit ElementFormula(KernelWriter& kernel);

  /// Whether a thread reads one element of this operand for all of its work.
  bool is_once(size_t index) const;
  /// Reads those elements, at the Place `place` where they have one, and computes what follows.
  void compute_invariants(std::string_view place);
  /// Declares the other operands' arrays of lanes.
  void declare_lanes();
  /// Applies the formula to vector `k` of those arrays.
  void apply_to_vector();
  /// Applies it to the elements that `element` gives for each operand.
  void apply(const std::function<std::string(size_t)>& element, bool for_each_lane = false);

 private:
  KernelWriter& kernel_;
  Formula formula_;
  Formula invariants_;
};

}  // namespace tiledag::detail::gpu
