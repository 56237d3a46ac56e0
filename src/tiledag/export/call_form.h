#pragma once

// What stays fixed of an example call once its sizes become parameters.

#include <optional>
#include <string>
#include <vector>

#include <tiledag/dag/shapes/shapes.h>
#include <tiledag/export/export_target.h>
#include <tiledag/export/probe.h>
#include <tiledag/runtime/kernel.h>

namespace tiledag::detail::exporting {

/// How an axis's stride follows from the axes inside it. Exported C knows these by number.
enum class Spacing : uint8_t { free, dense, zero };

struct TensorForm {
  std::string name;
  DType dtype = DType::f32;  ///< as it is stored
  bool is_read = true;       ///< false for an ignored input
  bool packed = false;
  Dims shape;                    ///< in the probe; of a packed mask, that of its bits
  Dims order;                    ///< the axes, innermost first
  std::vector<Spacing> spacing;  ///< of each axis
  Dims example_strides;
  /// Of an output: bit i is set if it may be input i.
  uint64_t may_be = 0;

  bool is_dense() const;
  /// No two axes have the same one, but for 0. Without `keeps_spacing`, no two axes can be merged.
  Dims probe_strides(bool keeps_spacing) const;
};

struct TensorRule {
  VarRule rule;
  std::optional<size_t> input;  ///< the one that it is about; none for a value that is computed
};

struct CallForm {
  ShapedGraph shaped;               ///< in the probe
  std::vector<TensorForm> tensors;  ///< the inputs, then the outputs
  std::vector<int64_t> example;     ///< each size, or a stand-in where it was 0 or 1
  std::vector<int64_t> least;       ///< each size's least value
  std::vector<TensorRule> rules = {};

  const FlatGraph& graph() const { return shaped.graph; }
  size_t input_count() const { return graph().inputs.size(); }
};

/// Throws Error for inputs that the kernel does not take, and for a graph that cannot be exported.
CallForm call_form(const Kernel& kernel, const SpecList& inputs, const CallOptions& options,
                   const ExportTarget& target);

}  // namespace tiledag::detail::exporting
