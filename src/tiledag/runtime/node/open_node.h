#pragma once

// What a hand-written node tells `export`: one kernel for any sizes, and the C that fills its
// numbers. The node is shown a probe, whose extents stand for the sizes (export/call_form.h).

#include <functional>
#include <string>
#include <vector>

#include <tiledag/runtime/node/node_plan.h>

namespace tiledag::detail {

struct ProbeReader {
  /// The kernel must run any sizes, and the example says only which strides are 0.
  bool is_general = false;
  /// An extent of the probe, or a product of some: as C, and in the example.
  std::function<std::string(int64_t)> text;
  std::function<int64_t(int64_t)> example;
  /// A slot of the probe, with the example's extents and strides.
  std::function<Slot(const Slot&)> example_slot;
};

/// Each text is an expression of C, in which `$_divide_up(a, b)` is known.
struct OpenCpuKernel {
  std::string schedule;
  CpuNodeKernel kernel;           ///< planned for the example. It has no workspace
  std::vector<Slot> probe_slots;  ///< the kernel's slots, as they are in the probe
  /// It cannot run a call for which one of these holds.
  std::vector<std::string> refusals = {};
  std::vector<std::string> numbers = {};  ///< one for each of the kernel's
  std::string units = {};
  std::string useful_tasks = {};
};

}  // namespace tiledag::detail
