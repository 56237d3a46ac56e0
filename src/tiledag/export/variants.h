#pragma once

// The ways in which an exported function can run a call. It takes the first that fits.

#include <string>
#include <vector>

#include <tiledag/export/call_form.h>
#include <tiledag/export/export_target.h>

namespace tiledag::detail::exporting {

struct Variant {
  std::string schedule;  ///< its first step's, or "fallback"
  std::string purpose;
  bool needs_spacing = true;  ///< the tensors' strides must follow TensorForm::spacing
  bool runs_in_place = false;
  /// Bit i is set if it is for calls in which the groups of Variants::group_sizes[i] are empty.
  uint64_t empty_groups = 0;
  std::vector<std::string> temporary_bytes = {};
  std::vector<std::string> steps = {};  ///< the body of each one's function
  std::vector<size_t> kernels = {};
};

struct Variants {
  std::vector<int64_t> group_sizes;  ///< of the graph's reductions, in the probe
  std::vector<Variant> in_order;
};

Variants make_variants(const CallForm& form, ExportTarget& target);

}  // namespace tiledag::detail::exporting
